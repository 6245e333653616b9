"""Sparse matmul. Every kernel computes dst a *line* at a time, from the entries that add to that line.

With a sparse src, a line is a row of dst. An entry's *place* is its column, and it adds its value times that row of the
weights. With sparse weights everything is transposed: a line is a column of dst, and a place is a column of src.

    for entry in range(starts[line], starts[line + 1]):
        dst[line, :] += values[entry] * dense[places[entry], :]

A src in CSR already is such a list of entries. `sorting.py` makes one in scratch from any other sparse factor.
The number of entries is always a launch argument.
"""

from primlib.cl.ops.sparse_matmul.planner import dot_cpu, panel_cpu, sparse_ref, teams_gpu
from primlib.primitives.sparse_matmul import SparseMatmul

IMPLEMENTATIONS = {SparseMatmul: [teams_gpu, dot_cpu, panel_cpu, sparse_ref]}
