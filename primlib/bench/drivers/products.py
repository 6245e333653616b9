"""The options that all drivers have whose primitives multiply src by weights."""

from __future__ import annotations

from primlib.bench.notation.options import Option, choice, dtype, fields, optional_dtype, tag
from primlib.bench.notation.spelling import UNSPELLABLE, spell_options, spell_tag
from primlib.errors import Unimplemented
from primlib.layout import MemoryDesc
from primlib.semiring import SEMIRINGS, Semiring

PRODUCT_OPTIONS = (
    Option("dt", "f32", fields(dtype, 3, shared=True)),  # for src, weights and dst
    Option("bia-dt", "undef", optional_dtype),
    Option("stag", "any", tag),
    Option("wtag", "any", tag),
    Option("dtag", "any", tag),
)
SEMIRING = Option("semiring", "plus_times", choice(SEMIRINGS))


def spell_product(
    src: MemoryDesc, weights: MemoryDesc, dst: MemoryDesc, bias: MemoryDesc | None, semiring: Semiring | None = None
) -> list[str]:
    """Spell the values of `PRODUCT_OPTIONS` and of `SEMIRING`."""
    if semiring and semiring.name not in SEMIRINGS:
        raise Unimplemented(UNSPELLABLE)
    types = {"dt": [src.dtype, weights.dtype, dst.dtype], "bia-dt": bias.dtype if bias else None}
    return spell_options(**types, stag=spell_tag(src), wtag=spell_tag(weights), dtag=spell_tag(dst), semiring=semiring)
