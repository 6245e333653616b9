"""The driver --cached-attention, which benchdnn does not have. A problem is QUERY:VALUE_CACHE."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.drivers.attention import SCALE
from primlib.bench.notation.options import (
    DT,
    INPLACE,
    TAG,
    Option,
    Values,
    boolean,
    dtype,
    natural,
    number,
    optional_sizes,
)
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument
from primlib.primitives.cached_attention import CachedAttention


class CachedAttentionDriver(Driver):
    name = "cached-attention"
    op_class = CachedAttention
    example = "1x1x9x64:1x3x1024x64"
    tensor_count = 2
    options = (
        DT,
        Option("cdt", "f32", dtype),  # the caches' type
        TAG,
        Option("tables", "", optional_sizes),  # the dims of cos and sin
        Option("interleaved", "false", boolean),
        Option("mask", "", optional_sizes),
        Option("sinks", "false", boolean),
        SCALE,
        Option("window", "0", natural),  # 0 for none
        Option("soft-cap", "0", number),  # 0 for none
        INPLACE,
    )
    samples = (
        typical("--dt={dt} --tables={w}x8 --mask=1x1x{h}x{w} --sinks=true {n}x{h}x{c}x16:{n}x{c}x{w}x16"),
        small("--cdt=f16 --tables=70x4 --inplace=true {n}x1x3x8:{n}x1x70x8", n=1),
        small("--cdt=s8 {n}x1x2x8:{n}x1x40x8", n=1),
        small("--window=5 --mask=1x2x3x37 {n}x3x2x4:{n}x1x37x4", n=1),
        small("--sinks=true {n}x2x2x3:{n}x2x9x5", n=1),
        larger("--cdt=f32,f16 --tables=700x32 --inplace=true 3x1x9x64:3x3x700x64 3x70x9x64:3x3x700x64"),
        larger("1x1x6x32:1x2x{n}x32", n=1000),
        larger("--dt=f16 --cdt=f16 --window=200 --soft-cap=2 2x1x8x128:2x1x600x128 2x33x8x128:2x1x600x128"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> CachedAttention:
        query, cache = problem.tensors
        if len(query) != 4 or len(cache) != 4:
            raise InvalidArgument(f"the problem is {spell_dims(query, cache)}; it needs BxLxHxD:BxKxCxE")
        batch, tokens, heads, depth = query
        _, key_heads, capacity, columns = cache
        table = tensor(values["tables"], "f32", "abx") if values["tables"] else None
        return CachedAttention(
            query=tensor(query, values["dt"], values["tag"]),
            key=tensor((batch, tokens, key_heads, depth), values["dt"], values["tag"]),
            value=tensor((batch, tokens, key_heads, columns), values["dt"], values["tag"]),
            key_cache=tensor((batch, key_heads, capacity, depth), values["cdt"], "abx"),
            value_cache=tensor(cache, values["cdt"], "abx"),
            lengths=tensor((batch,), "s32", "abx"),
            cos=table,
            sin=table,
            mask=tensor(values["mask"], "f32", "abx") if values["mask"] else None,
            sinks=tensor((heads,), "f32", "abx") if values["sinks"] else None,
            scale=values["scale"],
            window=values["window"] or None,
            soft_cap=values["soft-cap"] or None,
            interleaved=values["interleaved"],
        )

    def spell(self, op: CachedAttention) -> list[str]:
        options = spell_options(
            dt=op.query.dtype,
            cdt=op.key_cache.dtype,
            tag=spell_tag(op.query),
            tables=spell_dims(op.cos.dims) if op.cos else None,
            interleaved=op.interleaved,
            mask=spell_dims(op.mask.dims) if op.mask else None,
            sinks=op.sinks is not None,
            scale=op.scale,
            window=op.window,
            **{"soft-cap": op.soft_cap},
        )
        return [*options, spell_dims(op.query.dims, op.value_cache.dims)]

    def fill(self, op: CachedAttention, rng: np.random.Generator) -> Arrays:
        """The dot products are exact. The new tokens fill up the first sequence's cache, and the others are shorter."""
        names = "query", "key", "value", "key_cache", "value_cache"
        arrays = {name: nonzero_integers(rng, op.descs[name], 4) / 2 for name in names}
        arrays |= {name: nonzero_integers(rng, op.descs[name], 2) / 2 for name in ("cos", "sin") if name in op.descs}
        arrays |= {name: integers(rng, op.descs[name], -2, 2) for name in ("mask", "sinks") if name in op.descs}
        room = max(0, op.key_cache.dims[2] - op.query.dims[1])
        lengths = rng.integers(0, room + 1, op.lengths.dims)
        lengths[:1] = room
        return arrays | {"lengths": lengths}

    def tolerance(self, op: CachedAttention, name: str, expected: np.ndarray) -> Tolerance:
        """dst is a mean of values from -2 to 2, which can cancel, so an error small beside those passes."""
        if name != "dst":
            return Tolerance()
        return Tolerance(EPSILON[op.dst.dtype], absolute=2 * 20 * EPSILON["f32"], max_zeros=0.9)

    def flops(self, op: CachedAttention) -> int:
        """The count is for full caches, and takes in the keys that a token does not see."""
        return 2 * (op.query.size + op.dst.size) * op.key_cache.dims[2]
