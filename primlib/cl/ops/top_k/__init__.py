"""Top-k: a heap for each row, or on a GPU a tournament among the work-items that share a row."""

from primlib.cl.ops.top_k.planner import top_k_cpu, top_k_gpu, top_k_ref
from primlib.primitives.top_k import TopK

IMPLEMENTATIONS = {TopK: [top_k_gpu, top_k_cpu, top_k_ref]}
