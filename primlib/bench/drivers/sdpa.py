"""The driver --sdpa, which is benchdnn's spelling of attention. A problem is QUERY:KEY:VALUE, with KEY transposed."""

from __future__ import annotations

from string import ascii_lowercase

from primlib.bench.drivers.attention import AttentionDriver
from primlib.bench.notation.options import Option, Values, choice, direction, dtype, fields, tag
from primlib.bench.notation.problems import ParsedProblem, parse_dims
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.attention import Attention

_CAUSAL = {"causal_top_left": "top_left", "causal_bottom_right": "bottom_right"}
_MASKS = ("none", "buffer", "buffer_1d", "buffer_2d", *_CAUSAL)


class SdpaDriver(AttentionDriver):
    name = "sdpa"
    is_alias = True
    example = "1x12x32x64:1x12x64x128:1x12x128x64"
    options = (
        direction("FWD_I", "FWD_D", "BWD_D"),
        Option("dt", "f32", fields(dtype, 4, shared=True)),  # for query, key, value and dst
        *(Option(name, "abx", tag) for name in ("qtag", "ktag", "vtag", "dtag")),
        Option("mask", "none", choice(_MASKS)),
        Option("mdt", "f32", dtype),  # the mask's type
        Option("scale", "library", choice(("library", "mul", "div"))),  # all three mean 1 / sqrt(depth)
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        problem = parse_dims(text, mb, 3)
        if len(problem.tensors[0]) < 2:
            raise InvalidArgument("the query has 1 dim; it needs at least 2")
        return problem

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        query_dims, key_dims, value_dims = problem.tensors
        dst_dims = (*query_dims[:-1], value_dims[-1])
        tags = (values[name] for name in ("qtag", "ktag", "vtag", "dtag"))
        query, key, value, dst = map(tensor, (*problem.tensors, dst_dims), values["dt"], tags)
        mask = _mask(values, scores=(*query_dims[:-1], key_dims[-1]))
        op = Attention(query, _transposed(key), value, mask, dst, causal=_CAUSAL.get(values["mask"], False))
        return op.backward("data") if values["dir"] == "BWD_D" else op


def _mask(values: Values, scores: tuple[int, ...]) -> MemoryDesc | None:
    """Return the mask that is added to the scores, if there is one. It varies along their last dims, or along all."""
    varying = {"buffer": len(scores), "buffer_2d": 2, "buffer_1d": 1}.get(values["mask"])
    if varying is None:
        return None
    dims = (1,) * (len(scores) - varying) + scores[-varying:]
    return tensor(dims, values["mdt"], "abx")


def _transposed(key: MemoryDesc) -> MemoryDesc:
    """Describe the same memory with the last two dims exchanged."""
    *batch, depth, keys = key.dims
    second_last = ascii_lowercase[key.ndim - 2]
    last = ascii_lowercase[key.ndim - 1]
    layout = str(key.layout)
    if layout != "any":
        letters = second_last + last + second_last.upper() + last.upper()
        exchanged = last + second_last + last.upper() + second_last.upper()
        layout = layout.translate(str.maketrans(letters, exchanged))
    return MemoryDesc((*batch, keys, depth), key.dtype, layout)
