"""Split-K: several work-items share each sum, and a second kernel adds up their parts.

The parts go to scratch and are added in a fixed order, so that results repeat bit for bit.
"""

from __future__ import annotations

from dataclasses import replace

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand, VaryingAxis
from primlib.cl.index import Index, var
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc


def can_split(contraction: Contraction) -> bool:
    """Whether split-K may be used. The second kernel adds only floats, in the ordinary way."""
    arithmetic = contraction.arithmetic
    return contraction.may_split and not arithmetic.is_integer and not arithmetic.semiring


def split_k(
    contraction: Contraction, splits: int, scratch: int, batch_is_innermost: bool = False
) -> tuple[Contraction, Contraction]:
    """Two contractions: one stores the sums of part number `split`, and the other adds the parts and finishes them.

    The parts lie from byte `scratch` on, each with N innermost unless the kernel's vectors run along the batch.
    """
    size = contraction.batches * contraction.m * contraction.n
    batch = BATCH if contraction.batches > 1 else Index()
    if batch_is_innermost:
        place = (M * contraction.n + N) * contraction.batches + batch
    else:
        place = (batch * contraction.m + M) * contraction.n + N
    # A tensor of one element would drop `split` from its addresses, and so need a source of its own.
    desc = MemoryDesc((max(2, splits) * size,), contraction.arithmetic.float_dtype)
    partial = Tensor("partial", desc, scratch=scratch)
    into_scratch = Epilogue(replace(partial, writes=True))
    parts = replace(contraction, epilogue=into_scratch, coordinates=(var("split") * size + place,))
    combine = Contraction(
        contraction.batches,
        contraction.m,
        contraction.n,
        splits,
        a=Operand(partial, K * size + place),
        b=Operand(None),
        epilogue=contraction.epilogue,
        coordinates=contraction.coordinates,
        arithmetic=Arithmetic(contraction.arithmetic.accumulator),
        varying=(VaryingAxis("k", unit=1, bucket=splits),),
        may_split=False,
    )
    return parts, combine
