"""What the drivers that multiply src by weights share."""

from __future__ import annotations

from primlib.bench.parse.options import Option, choice, dtype, fields, optional_dtype, tag
from primlib.bench.spelling import UNSPELLABLE, spell_options, spell_tag
from primlib.errors import Unimplemented
from primlib.layout import MemoryDesc
from primlib.semiring import SEMIRINGS, Semiring

PRODUCT = (
    Option("dt", "f32", fields(dtype, 3, shared=True)),
    Option("bia-dt", "undef", optional_dtype),
    *(Option(name, "any", tag) for name in ("stag", "wtag", "dtag")),
)
SEMIRING = Option("semiring", "plus_times", choice(SEMIRINGS))


def spell_product(
    src: MemoryDesc, weights: MemoryDesc, dst: MemoryDesc, bias: MemoryDesc | None, semiring: Semiring | None = None
) -> list[str]:
    if semiring and semiring.name not in SEMIRINGS:
        raise Unimplemented(UNSPELLABLE)
    types = {"dt": [src.dtype, weights.dtype, dst.dtype], "bia-dt": bias and bias.dtype}
    return spell_options(**types, stag=spell_tag(src), wtag=spell_tag(weights), dtag=spell_tag(dst), semiring=semiring)
