"""The generic kernel for sums of products. It takes every valid problem, and makes no attempt to be fast.

A work-item computes one element of the output, with one loop for each summed axis. For a 3x3 convolution over 16
input channels, `loops` is {"kh": 3, "kw": 3, "ic": 16} and the kernel is:

    total = 0
    for kh in range(3):
        partial = 0
        for kw in range(3):
            for ic in range(16):
                if the tap lies inside the image:
                    partial += src[...] * weights[...]
        total += partial
    dst[...] = epilogue(total)

The partial sum for each step of the outer loop keeps the rounding error of long sums down.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import Operand
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound
from primlib.cl.plan import Launch


@dataclass(frozen=True)
class Summation:
    """The sum over `loops` of a * b, without the terms that are out of `bounds`."""

    walk: Walk  # over the output
    loops: Mapping[str, int]  # each variable's count, outermost first; the first count is a launch argument
    a: Operand
    b: Operand
    epilogue: Epilogue
    arithmetic: Arithmetic
    bounds: tuple[Bound, ...] = ()

    def launch(self, device: Device) -> Launch:
        """The kernel, with accumulators that are wide enough for any problem."""
        tensors = (*self.a.tensors, *self.b.tensors, *self.epilogue.tensors)
        if self.arithmetic.is_integer:
            accumulator = "long"
        elif any(tensor.desc.dtype == "f64" for tensor in tensors):
            accumulator = "double"
        else:
            accumulator = "float"
        widened = replace(self, arithmetic=replace(self.arithmetic, accumulator=accumulator))
        outer_count = next(iter(self.loops.values()))
        return self.walk.launch("cores/summation.cl.mako", widened, tensors, device, {"outer_count": outer_count})
