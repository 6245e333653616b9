"""BitCast. Between stages a tensor is a memory, whose bytes can be seen as another type."""

from __future__ import annotations

import math

import numpy as np

from primlib.errors import InvalidArgument, Unimplemented
from primlib.interop.onnx.stages.held import Held, Item, row_major
from primlib.interop.onnx.stages.run import NodeStep, step
from primlib.interop.onnx.types import bits_of, is_narrow_float, numpy_type, stored_type

BYTE = np.dtype("u1")


@step("BitCast")
def bit_cast(step: NodeStep, tensor: Item, *, to: int) -> list[Item]:
    """An integer that is stored in more bytes than it has is extended with zeros. A next node gives it its sign."""
    x, target = step.held(tensor), numpy_type(to)
    if bits_of(x.dtype) != bits_of(target):
        raise InvalidArgument(f"the input is {x.dtype} and `to` is {target}; they must have the same number of bits")
    for dtype in x.dtype, target:
        if is_narrow_float(dtype) and stored_type(dtype) != dtype:
            raise Unimplemented(f"{dtype} is stored as {stored_type(dtype)}, so its bits are not at hand")
    count = math.prod(x.shape)
    had, needed = stored_type(x.dtype).itemsize, stored_type(target).itemsize
    memory = step.mover.memory_of(x).view(row_major((count, had), BYTE))
    own_bytes = step.mover.split(Held((count, had), (count, had), BYTE, memory), 1, [target.itemsize])
    if needed > target.itemsize:
        zeros = Held.of_array(np.zeros((count, needed - target.itemsize), BYTE))
        own_bytes = [step.mover.join([*own_bytes, zeros], 1)]
    return [Held(x.dims, x.shape, target, step.mover.memory_of(own_bytes[0]).view(row_major(x.shape, target)))]
