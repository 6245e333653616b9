"""Matrix multiplication."""

from primlib.cl.ops.matmul.generic import matmul_ref
from primlib.cl.ops.matmul.panel_cpu import panel_cpu
from primlib.cl.ops.matmul.tiled_gpu import matmul_dot, matmul_mma, matmul_tiled
from primlib.primitives.matmul import Matmul

IMPLEMENTATIONS = {Matmul: [matmul_mma, matmul_dot, matmul_tiled, panel_cpu, matmul_ref]}
