"""The reference engine: host buffers, and one implementation of each primitive."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from primlib.attr import Attr
from primlib.cpu.elementwise import Arrays, evaluate
from primlib.cpu.kernels import KERNELS
from primlib.dtypes import convert
from primlib.errors import OutOfMemory
from primlib.expr import variable
from primlib.op import Descs, Op
from primlib.planning.require import resolve_layouts
from primlib.primitives.restate import Restatable, restated_implementations
from primlib.quant import arrangement
from primlib.runtime.backend import Implementation
from primlib.runtime.hostdata import check_fits_host, pack, unpack
from primlib.runtime.memory import Memory


@dataclass(frozen=True)
class ReferencePlan:
    """A plan that is its own executable."""

    op: Op
    attr: Attr
    descs: Descs
    scratch = 0
    source = ""

    def run(self, queue: object, memories: Mapping[str, Memory]) -> None:
        outputs = {output.name: self.descs[output.name] for output in self.op.outputs}
        if not any(desc.size for desc in outputs.values()):
            return
        check_fits_host(8 * sum(desc.size for desc in self.descs.values()), "the reference's float64 copies")
        try:
            with np.errstate(all="ignore"):
                results = self._results(list(outputs), memories)
            for name, desc in outputs.items():
                pack(np.broadcast_to(convert(results[name], desc.dtype), desc.dims), _bytes(memories[name]), desc)
        except MemoryError as error:
            raise OutOfMemory(f"the reference computes in float64, which the host has no room for: {error}") from None

    def _results(self, outputs: list[str], memories: Mapping[str, Memory]) -> Arrays:
        """The outputs' logical values, ahead of their conversion."""
        op, attr = self.op, self.attr
        value = attr.dequantized("src", variable("value")) if op.scales_result else variable("value")
        formula = attr.apply(value).substitute(dst=variable(outputs[0]))
        inputs = [name for name in self.descs if name not in outputs or name in formula.variables()]
        arrays = {name: unpack(_bytes(memories[name]), self.descs[name]).astype(np.float64) for name in inputs}
        arrays |= self._spread_quantization(arrays)
        quantized = [] if op.scales_result else [name for name in op.descs if name not in outputs]
        meant = {name: evaluate(attr.dequantized(name), arrays) for name in quantized}
        results = KERNELS[type(op)][1](op, arrays | meant)
        if attr.changes_values:
            results[outputs[0]] = evaluate(formula, {**arrays, "value": results[outputs[0]]})
        return results

    def _spread_quantization(self, arrays: Arrays) -> Arrays:
        """Scales and zero points, repeated so that they broadcast to their tensors."""
        spread = {}
        for argument, (name, quant) in self.attr.quants.items():
            dims = self.descs[self.op.outputs[0].name if name == "dst" else name].dims
            desc = arrangement(quant, dims)
            values = arrays[argument].ravel()[desc.offset(np.indices(desc.dims))]
            for dim, group in enumerate(quant.group_sizes(len(dims))):
                if group > 1 and values.shape[dim] > 1:
                    values = values.take(np.arange(dims[dim]) // group, dim)
            spread[argument] = values
        return spread


def _bytes(memory: Memory) -> np.ndarray:
    assert memory._buffer.host is not None
    return memory._buffer.host[memory._offset :]


def _plans(op: Op, attr: Attr, device: None) -> Iterator[ReferencePlan]:
    yield ReferencePlan(op, attr, resolve_layouts(op, attr))


class HostBuffer:
    def __init__(self, data: np.ndarray) -> None:
        self.host: np.ndarray | None = data
        self._data = data
        self.nbytes, self.address, self.writable = data.nbytes, data.ctypes.data, data.flags.writeable

    def wait(self) -> None:
        """Execution is synchronous, so nothing is ever pending."""

    def read(self, offset: int, nbytes: int) -> np.ndarray:
        return self._data[offset : offset + nbytes].copy()

    def write(self, offset: int, data: np.ndarray) -> None:
        self._data[offset : offset + data.size] = data


class HostQueue:
    def finish(self) -> None:
        """Execution is synchronous, so nothing is ever pending."""


class ReferenceBackend:
    name = "cpu (NumPy reference)"
    device = None

    def allocate(self, nbytes: int) -> HostBuffer:
        check_fits_host(nbytes, "a memory")
        try:
            return HostBuffer(np.empty(nbytes, np.uint8))
        except MemoryError:
            raise OutOfMemory(f"{nbytes} bytes do not fit the host's memory") from None

    def share(self, data: np.ndarray) -> HostBuffer:
        return HostBuffer(data)

    def queue(self) -> HostQueue:
        return HostQueue()

    def implementations(self, op: Op) -> Sequence[Implementation]:
        if isinstance(op, Restatable):
            return restated_implementations(op, self.implementations)
        return [Implementation(f"cpu:{KERNELS[type(op)][0]}:ref", _plans, takes=("int4_output",))]

    def build(self, plan: ReferencePlan) -> ReferencePlan:
        return plan


BACKEND = ReferenceBackend()
