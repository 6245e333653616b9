"""Executing a primitive between guard zones, to see every byte that it should not have touched."""

from __future__ import annotations

import numpy as np

from primlib.bench.data import Arrays
from primlib.dtypes import DTYPES, convert
from primlib.layout import MemoryDesc
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.hostdata import pack, unpack
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

GUARD = 4096  # bytes on each side of every argument
_NANS = 126  # the 16-bit patterns from 0xFFFE down that are a NaN in f16, bf16, f32 and f64 alike


class Guarded:
    """A memory whose guards, gaps and unset elements hold a NaN of its own, so that a copy of another's shows too."""

    def __init__(
        self, pd: PrimitiveDesc, desc: MemoryDesc, values: np.ndarray | None, number: int, misalign: int = 0
    ) -> None:
        self.desc = desc.packing.storage if desc.packing else desc
        if desc.packing and values is not None:
            values = convert(desc.packing.transform(values), self.desc.dtype)
        self._start = GUARD + misalign * DTYPES[self.desc.dtype].size
        nan = 0xFFFE - number % _NANS
        self._bytes = np.full((self._start + desc.nbytes + GUARD + 1) // 2, nan, np.uint16).view(np.uint8)
        if values is not None:
            pack(values, self._bytes[self._start :], self.desc)
        self._whole = Memory.from_numpy(self._bytes, pd.engine)
        self.memory = self._whole.view(desc, self._start)

    def inspect(self, name: str, is_output: bool) -> tuple[np.ndarray, list[str]]:
        """The values, and what was done wrong around them."""
        after, faults = self._whole.to_numpy(), []
        values = unpack(after[self._start :], self.desc)
        if is_output:
            bits = f"u{values.itemsize}"
            untouched = np.count_nonzero(values.view(bits) == self._bytes[:8].view(bits)[0])
            if untouched and DTYPES[self.desc.dtype].is_float and values.itemsize > 1:
                faults.append(f"{name}: {untouched} elements still hold the NaN that they started with")
            pack(values, self._bytes[self._start :], self.desc)
        changed = np.flatnonzero(after != self._bytes) - self._start
        inside = "of padding are not zero, or of gaps were written" if is_output else "of an input were overwritten"
        for what, offsets in {
            "before the buffer were written": changed[changed < 0],
            "past the buffer were written": changed[changed >= self.desc.nbytes],
            inside: changed[(changed >= 0) & (changed < self.desc.nbytes)],
        }.items():
            if len(offsets):
                faults.append(f"{name}: {len(offsets)} bytes {what}, from offset {offsets[0]} of {self.desc.nbytes}")
        return values, faults


def sharing(pd: PrimitiveDesc, inplace: bool) -> dict[str, str]:
    """For each output that runs in place, the input whose memory it takes."""
    return {output.name: output.in_place for output in pd.op.outputs if inplace and output.in_place}


def run_guarded(
    primitive: Primitive, inputs: Arrays, inplace: bool = False, misalign: int = 0
) -> tuple[Arrays, list[str]]:
    """The outputs, and a line for each stray write. `misalign` moves every tensor by that many elements."""
    pd, descs = primitive.pd, dict(primitive.pd.descs)
    if pd.scratchpad_size:
        descs["scratchpad"] = MemoryDesc((pd.scratchpad_size,), "u8")
    shared = sharing(pd, inplace)
    inputs = inputs | {output: inputs[name] for output, name in shared.items()}
    names = [name for name in descs if name not in shared.values()]
    guarded = {
        name: Guarded(pd, descs[name], inputs.get(name), number, misalign * (name != "scratchpad"))
        for number, name in enumerate(names)
    }
    memories = {name: argument.memory for name, argument in guarded.items()}
    stream = Stream(pd.engine)
    primitive.execute(stream, **memories, **{name: memories[output] for output, name in shared.items()})
    stream.wait()
    outputs = [output.name for output in pd.op.outputs]
    seen = {name: argument.inspect(name, name in (*outputs, "scratchpad")) for name, argument in guarded.items()}
    return {name: seen[name][0] for name in outputs}, [fault for _, faults in seen.values() for fault in faults]
