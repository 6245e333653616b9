"""Attention over a cache. Every kernel uses the online softmax, which `cl/ops/attention/head.py` explains.

    problem.py      the sizes and tensors that all kernels share, and the launches that append and merge
    steps.cl.mako   what they all do: place a token, turn a row, score a key, and finish a row
    cpu.py          one kernel for a single new token, and one for many
    gpu.py          one kernel for any number of tokens
    generic.py      a work-item for each query

The filled lengths are data, so no launch depends on them: one plan serves a whole generation.
"""

from primlib.cl.ops.cached_attention.cpu import cached_attention_cpu
from primlib.cl.ops.cached_attention.generic import cached_attention_ref
from primlib.cl.ops.cached_attention.gpu import cached_attention_gpu
from primlib.primitives.cached_attention import CachedAttention

IMPLEMENTATIONS = {CachedAttention: [cached_attention_gpu, cached_attention_cpu, cached_attention_ref]}
