"""Matmul as a contraction: A is src, B is weights and C is dst, in any layouts.

Batch dims that share one matrix of weights join the rows, which makes fewer and fuller tiles. So 4x128x384 by 1x384x64
is one GEMM with M = 512, whereas 4x128x384 by 4x384x64 is a batch of four with M = 128.

Any of the op's dims may be varying. Its size then stays out of the addresses. A kernel would divide by it to take a row
number apart, so dims that follow one another in every tensor count as one, as the batch and the length of a text do.
"""

from __future__ import annotations

import math

from primlib.attr import Attr
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.codegen.runtime_dims import following, with_size_factors
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.buckets import LENGTHS, MATRICES, Buckets, varying_axes
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand, Sizes, product_epilogue
from primlib.cl.index import Index
from primlib.cl.ops.matmul.runs import coordinates_in, find_runs
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.matmul import Matmul


def contraction(op: Matmul, descs: Descs, attr: Attr, lengths: Buckets = LENGTHS) -> Contraction:
    """The op as a contraction over its arguments in the layouts of `descs`. `lengths` are the buckets of M, N and K."""
    descs = _with_varying_dims(op, descs, attr, lengths)
    src, weights, dst = descs["src"], descs["weights"], descs["dst"]
    row_dim, column_dim = dst.ndim - 2, dst.ndim - 1
    joined_dims = _dims_that_join_the_rows(src, weights)
    batch_dims = [dim for dim in range(row_dim) if dim not in joined_dims]
    m_dims = [*joined_dims, row_dim]

    epilogue = product_epilogue(op, descs, attr)
    quantization = [following(own, src) for own in Dequantization.of(op, descs, attr, "src").tensors]
    prologue = [following(Tensor(name, descs[name]), src) for name in attr.prologue_operands]
    with_rows = [Tensor("src", src), *quantization, *prologue, *epilogue.tensors]
    places = coordinates_in(BATCH, [[dim] for dim in batch_dims], dst)
    places |= coordinates_in(M, find_runs(m_dims, with_rows, dst), dst)
    *batch, row = (places.get(dim, Index()) for dim in range(column_dim))

    a = Operand.factor(op, descs, attr, "src", [*batch, row, K])
    b = Operand.factor(op, descs, attr, "weights", [*batch, K, N])
    batches = math.prod(dst.dims[dim] for dim in batch_dims)
    m = math.prod(dst.dims[dim] for dim in m_dims)
    sizes = Sizes(batches, m, dst.dims[column_dim], src.dims[column_dim])
    arithmetic = Arithmetic.of(op, descs, attr, "src", "weights")

    varying = varying_axes(
        batch=[MATRICES.of(dst, dim) for dim in batch_dims],
        m=[*(MATRICES.of(dst, dim) for dim in joined_dims), lengths.of(dst, row_dim)],
        n=[lengths.of(dst, column_dim)],
        k=[lengths.of(weights, row_dim)],
    )
    # Split-K takes scratch for each output, and only the small bucket of rows bounds their number.
    may_split = not varying or (not weights.varying and batches * m <= LENGTHS.limit)
    coordinates = (*batch, row, N)
    return Contraction(*sizes, a, b, epilogue, coordinates, arithmetic=arithmetic, varying=varying, may_split=may_split)


def _with_varying_dims(op: Matmul, descs: Descs, attr: Attr, lengths: Buckets) -> Descs:
    """`descs`, marked as the op's arguments are, but for the batch dims that broadcast at this size."""
    marked = dict(descs)
    for name, desc in (op.descs | attr.operands).items():
        marked[name] = descs[name].with_varying(desc.varying)
        if lengths.has_vectors:
            marked[name] = with_size_factors(marked[name])
    for name in ("src", "weights"):
        desc = marked[name]
        broadcast = [dim for dim in range(desc.ndim - 2) if desc.dims[dim] < op.dst.dims[dim]]
        marked[name] = desc.with_varying({dim: size for dim, size in desc.varying.items() if dim not in broadcast})
    return marked


def _dims_that_join_the_rows(src: MemoryDesc, weights: MemoryDesc) -> list[int]:
    """The batch dims along which the weights broadcast, unless joining them would break up src's vectors."""
    if not _has_contiguous_rows(src):
        return []
    return [dim for dim in range(src.ndim - 2) if weights.dims[dim] == 1 and dim not in weights.varying]


def _has_contiguous_rows(src: MemoryDesc) -> bool:
    last = src.ndim - 1
    if src.varying:  # the answer must not change where a size happens to be 1
        return src.order[-1] == last
    return bool(src.offset([0] * last + [1]) <= 1)
