"""What the drivers that multiply src by weights share."""

from __future__ import annotations

from primlib.bench.options import Option, choice
from primlib.bench.spelling import spell_options, spell_tag
from primlib.errors import Unimplemented
from primlib.layout import MemoryDesc
from primlib.semiring import SEMIRINGS, Semiring

SEMIRING = Option("semiring", "plus_times", choice(SEMIRINGS))


def spell_product(
    src: MemoryDesc, weights: MemoryDesc, dst: MemoryDesc, bias: MemoryDesc | None, semiring: Semiring | None = None
) -> list[str]:
    if semiring and semiring.name not in SEMIRINGS:
        raise Unimplemented("a user-defined expression has no bench arguments")
    types = {"dt": [src.dtype, weights.dtype, dst.dtype], "bia-dt": bias and bias.dtype}
    return spell_options(**types, stag=spell_tag(src), wtag=spell_tag(weights), dtag=spell_tag(dst), semiring=semiring)
