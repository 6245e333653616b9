"""Executing a primitive between guard zones, to see every byte that it should not have touched."""

from __future__ import annotations

import itertools

import numpy as np

from primlib.bench.check.data import Arrays
from primlib.dtypes import DTYPES, convert
from primlib.layout import MemoryDesc
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.engine import Engine
from primlib.runtime.hostdata import pack, unpack
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

GUARD = 4096  # bytes on each side of every argument
_NAN_PATTERNS = 126  # this many 16-bit patterns, from 0xFFFE down, repeat into a NaN in f16, bf16, f32 and f64 alike
_UNWRITTEN = "elements still hold the NaN that they started with"


class GuardedMemory:
    """A tensor between two guard zones. The guards, the gaps and the elements that have no value hold a NaN.

    Each argument has a `number`, which gives it a NaN of its own, so that a copy from one guard to another shows too.
    """

    def __init__(
        self, engine: Engine, desc: MemoryDesc, values: np.ndarray | None, number: int, misalign: int = 0
    ) -> None:
        self._desc = desc.packing.storage if desc.packing else desc
        if desc.packing and values is not None:
            values = convert(desc.packing.transform(values), self._desc.dtype)
        self._start = GUARD + misalign * DTYPES[self._desc.dtype].size
        nan = 0xFFFE - number % _NAN_PATTERNS
        self._before = np.full((self._start + desc.nbytes + GUARD + 1) // 2, nan, np.uint16).view(np.uint8)
        if values is not None:
            pack(values, self._before[self._start :], self._desc)
        self._whole = Memory.from_numpy(self._before, engine)
        self.memory = self._whole.view(desc, self._start)

    def inspect(self, name: str, is_output: bool) -> tuple[np.ndarray, list[str]]:
        """Return the tensor's values after a run, and a line for each kind of byte that is not as it should be."""
        after = self._whole.to_numpy()
        values = unpack(after[self._start :], self._desc)
        faults = []
        if is_output:
            unwritten = self._count_unwritten(values)
            if unwritten:
                faults.append(f"{name}: {unwritten} {_UNWRITTEN}")
            pack(values, self._before[self._start :], self._desc)  # an output's own elements may change
        changed = np.flatnonzero(after != self._before) - self._start
        nbytes = self._desc.nbytes
        inside = "of padding are not zero, or of gaps were written" if is_output else "of an input were overwritten"
        stray_writes = {
            "before the buffer were written": changed[changed < 0],
            "past the buffer were written": changed[changed >= nbytes],
            inside: changed[(changed >= 0) & (changed < nbytes)],
        }
        for what, offsets in stray_writes.items():
            if len(offsets):
                faults.append(f"{name}: {len(offsets)} bytes {what}, from offset {offsets[0]} of {nbytes}")
        return values, faults

    def _count_unwritten(self, values: np.ndarray) -> int:
        """Count the elements that have the bits of the guard. In an integer or an 8-bit type, those may be right."""
        if not DTYPES[self._desc.dtype].is_float or values.itemsize == 1:
            return 0
        as_bits = f"u{values.itemsize}"
        guard_bits = self._before[:8].view(as_bits)[0]
        return int(np.count_nonzero(values.view(as_bits) == guard_bits))


def in_place_pairs(pd: PrimitiveDesc, inplace: bool) -> dict[str, str]:
    """Map each output that runs in place to the input whose memory it takes."""
    if not inplace:
        return {}
    return {output.name: output.in_place for output in pd.op.outputs if output.in_place}


def run_guarded(
    primitive: Primitive, inputs: Arrays, inplace: bool = False, misalign: int = 0
) -> tuple[Arrays, list[str]]:
    """Return the outputs, and a line for each stray write. `misalign` moves every tensor by that many elements."""
    outputs, faults = _run(primitive, inputs, inplace, misalign, first_number=0)
    if any(fault.endswith(_UNWRITTEN) for fault in faults):
        # A computed NaN may have a guard's bits by chance. Unlike an unwritten one, it stays when the guards change.
        again, _ = _run(primitive, inputs, inplace, misalign, first_number=1)
        if all(outputs[name].tobytes() == again[name].tobytes() for name in outputs):
            faults = [fault for fault in faults if not fault.endswith(_UNWRITTEN)]
    return outputs, faults


def _run(
    primitive: Primitive, inputs: Arrays, inplace: bool, misalign: int, first_number: int
) -> tuple[Arrays, list[str]]:
    pd = primitive.pd
    numbers = itertools.count(first_number)
    pairs = in_place_pairs(pd, inplace)
    contents = inputs | {output: inputs[source] for output, source in pairs.items()}
    guarded: dict[str, GuardedMemory] = {}
    for name, desc in pd.descs.items():
        if name not in pairs.values():
            guarded[name] = GuardedMemory(pd.engine, desc, contents.get(name), next(numbers), misalign)
    if pd.scratchpad_size:
        guarded["scratchpad"] = GuardedMemory(pd.engine, MemoryDesc((pd.scratchpad_size,), "u8"), None, next(numbers))

    memories = {name: each.memory for name, each in guarded.items()}
    memories |= {source: memories[output] for output, source in pairs.items()}
    stream = Stream(pd.engine)
    primitive.execute(stream, **memories)
    stream.wait()

    output_names = [output.name for output in pd.op.outputs] + pd.attr.outputs
    values = {}
    faults = []
    for name, each in guarded.items():
        values[name], stray_writes = each.inspect(name, is_output=name in (*output_names, "scratchpad"))
        faults += stray_writes
    return {name: values[name] for name in output_names}, faults
