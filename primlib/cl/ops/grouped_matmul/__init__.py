"""Grouped matmul. A group is an ordinary product over a range of the rows, or over a range of K.

The sizes are data, so each kernel finds the ranges itself, by adding up the sizes from the first group on. No grid
depends on them, and new sizes need neither a compile nor a new plan.
"""

from primlib.cl.ops.grouped_matmul.generic import grouped_ref
from primlib.cl.ops.grouped_matmul.panel_cpu import panel_cpu
from primlib.cl.ops.grouped_matmul.tiled_gpu import tiled_gpu
from primlib.primitives.grouped_matmul import GroupedMatmul

IMPLEMENTATIONS = {GroupedMatmul: [tiled_gpu, panel_cpu, grouped_ref]}
