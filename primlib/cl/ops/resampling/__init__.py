"""Resampling, forward and backward."""

from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.ops.resampling.lines_cpu import lines_cpu
from primlib.cl.ops.resampling.pixels_cpu import pixels_cpu
from primlib.cl.ops.resampling.planner import backward, forward
from primlib.primitives.resampling import ResamplingBackward, ResamplingForward

IMPLEMENTATIONS = {
    ResamplingForward: [lines_cpu, pixels_cpu, *vector_then_generic("resampling", forward)],
    ResamplingBackward: [lines_cpu, pixels_cpu, *vector_then_generic("resampling", backward)],
}
