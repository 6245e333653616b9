"""Matrix multiplication."""

from primlib.cl.ops.matmul.few_rows import few_rows_cpu, few_rows_gpu
from primlib.cl.ops.matmul.generic import matmul_ref
from primlib.cl.ops.matmul.int8_cpu import int8_cpu
from primlib.cl.ops.matmul.panel_cpu import panel_cpu
from primlib.cl.ops.matmul.prologue import with_prologue
from primlib.cl.ops.matmul.tiled_gpu import matmul_dot, matmul_mma, matmul_tiled
from primlib.primitives.matmul import Matmul

_ON_STORED_SRC = matmul_mma, matmul_dot, matmul_tiled, panel_cpu, matmul_ref

IMPLEMENTATIONS = {Matmul: [few_rows_gpu, few_rows_cpu, int8_cpu, *map(with_prologue, _ON_STORED_SRC)]}
