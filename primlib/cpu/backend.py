"""The reference engine: one implementation of each primitive, which wraps its family's function."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from primlib.attr import Attr
from primlib.cpu.arrays import Arrays, Reference, evaluate
from primlib.cpu.block_scales import in_blocks
from primlib.cpu.grouped_matmul import by_row
from primlib.cpu.kernels import reference_of
from primlib.cpu.matmul import reductions_error
from primlib.cpu.prologue import prepared_src
from primlib.dtypes import INTEGERS, convert
from primlib.errors import OutOfMemory
from primlib.expr import Expr, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.composed import composed_implementations
from primlib.planning.implementation import Implementation
from primlib.planning.require import require, resolve_layouts
from primlib.planning.restated import restated_implementations
from primlib.primitives.composed import Composed
from primlib.primitives.restate import Restatable
from primlib.quant import Quant, arrangement
from primlib.runtime.host import HostBackend, host_plan
from primlib.runtime.hostdata import check_fits_host, pack, unpack
from primlib.runtime.plan import Plan
from primlib.sparse_packing import is_packed_sparse

# Besides what every generic implementation takes.
TAKES = ("int4_output", "s64", "prologue", "dynamic_dst", "reductions", "sparse_weights")


class ReferenceBackend(HostBackend):
    name = "cpu (NumPy reference)"
    plan_cache = None
    may_compile_ahead = False

    def implementations(self, op: Op) -> Sequence[Implementation]:
        if isinstance(op, Restatable):
            return restated_implementations(op, self.implementations)
        if isinstance(op, Composed):
            return composed_implementations(op, self.implementations)
        reference = reference_of(op)
        if reference is None:
            return []
        planner = functools.partial(_plans, reference)
        return [Implementation(f"cpu:{op.short_name}:ref", planner, takes=TAKES, is_generic=True)]


BACKEND = ReferenceBackend()


def _plans(reference: Reference, op: Op, attr: Attr, device: None) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    outputs = [output.name for output in op.outputs] + attr.outputs
    for name in outputs:
        require(not descs[name].packing, f"{name} is {descs[name]}; needs an output that is not packed")
    yield host_plan(ReferenceCall(reference, op, attr, descs), descs, outputs)


@dataclass(frozen=True)
class ReferenceCall:
    """A family's function with what it leaves to others: layouts, types, scales, zero points and post-ops."""

    reference: Reference
    op: Op
    attr: Attr
    descs: Descs

    def __call__(self, tensors: Mapping[str, np.ndarray]) -> None:
        """Compute the outputs. `tensors` holds the bytes of each argument."""
        outputs = {name: self.descs[name] for name in self._output_names}
        if not any(desc.size for desc in outputs.values()):
            return
        check_fits_host(8 * sum(desc.size for desc in self.descs.values()), "the reference's float64 copies")
        try:
            with np.errstate(all="ignore"):
                results = self._results(tensors)
            for name, desc in outputs.items():
                values = np.broadcast_to(convert(results[name], desc.dtype), desc.dims)
                pack(values, tensors[name], desc)
        except MemoryError as error:
            raise OutOfMemory(f"the reference computes in float64, which the host has no room for: {error}") from None

    @property
    def _output_names(self) -> list[str]:
        """The outputs. The attributes apply to the first, and call it "dst" whatever its name is."""
        return [output.name for output in self.op.outputs] + self.attr.outputs

    def _results(self, tensors: Mapping[str, np.ndarray]) -> Arrays:
        """Return the outputs' logical values, before they are converted to their types."""
        outputs = self._output_names
        epilogue = self._epilogue()
        keeps_integers = self.op.computes_in_integers or "s64" in self.op.features()
        arrays = {}
        for name, desc in self.descs.items():
            if name not in outputs or name in epilogue.variables():  # a sum post-op reads its output
                kind = np.int64 if keeps_integers and desc.dtype in INTEGERS else np.float64
                arrays[name] = _values(tensors[name], desc).astype(kind)
        for argument, (name, quant) in self.attr.quants.items():
            if argument not in outputs:
                dims = self.descs[outputs[0] if name == "dst" else name].dims
                arrays[argument] = _broadcastable(arrays[argument], quant, dims)
        for name in self.attr.operands_by_group:
            arrays[name] = by_row(arrays[name], arrays["sizes"], self.descs["dst"].dims[0])
        inputs = dict(arrays)
        if not self.op.scales_result:
            for name in self.op.descs.keys() - outputs:
                inputs[name] = evaluate(self.attr.dequantized(name), arrays)
        if self.attr.prepares_src:
            inputs["src"] = prepared_src(self.attr, arrays)
        results = self.reference(self.op, inputs)
        if self.attr.precomputed_reductions:
            results["dst"] = results["dst"] + reductions_error(self.attr, arrays)
        if self.attr.changes_values:
            results[outputs[0]] = evaluate(epilogue, {**arrays, "value": results[outputs[0]]})
        if quant_of_dst := self.attr.dynamic_dst:
            results["dst"], results["dst_scales"] = in_blocks(results["dst"], quant_of_dst, self.descs["dst"].dtype)
        return results

    def _epilogue(self) -> Expr:
        """Return the formula for what the first output stores, where `value` is the op's own result."""
        value = variable("value")
        if self.op.scales_result:
            value = self.attr.dequantized("src", value)
        return self.attr.apply(value).substitute(dst=variable(self._output_names[0]))


def _values(data: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """Return the logical values in an input's bytes."""
    if is_packed_sparse(desc):
        return unpack(desc.packing.expand(data), MemoryDesc(desc.dims, desc.dtype))
    return unpack(data, desc)


def _broadcastable(values: np.ndarray, quant: Quant, dims: Sequence[int]) -> np.ndarray:
    """Return scales or zero points with the rank of their tensor, and each repeated over its group."""
    desc = arrangement(quant, dims)
    return quant.repeated(values.ravel()[desc.offset(np.indices(desc.dims))], dims)
