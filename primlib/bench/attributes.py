"""The --attr-* options, and the Attr that they describe."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from primlib.attr import FPMATH_MODES, Attr, PostBinary, PostEltwise, PostOp, PostSum
from primlib.bench import options as parse
from primlib.bench.driver import tensor
from primlib.bench.options import Option, Parser, Values, choice
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented, check_choice
from primlib.formulas import BINARY, ELTWISE, USE_DST
from primlib.op import Op

Entry = tuple[Any, ...]  # one link of a chain: its name, then its fields

ELTWISE_NAMES = [name.replace(USE_DST, "_dst") for name in ELTWISE]
eltwise_name = choice(ELTWISE_NAMES, "eltwise_", **dict(zip(ELTWISE, ELTWISE_NAMES)))

_POLICIES = {
    **dict.fromkeys(("common", "host_scalar"), 0),
    **{f"per_dim_{dim}": 1 << dim for dim in range(4)},
    "per_oc": 2,
    **dict.fromkeys(("per_dim_01", "per_ocic"), 3),
    **dict.fromkeys(("per_tensor", "mx", "dynamic_fp"), -1),
}
_QUANTIZED = ("src", "src0", "src1", "wei", "dst", "msrc", "attr_post_op_dw_wei", "attr_post_op_dw_dst")


def _mask(text: str) -> int:
    return parse.natural(text) if text.isdigit() else _POLICIES[check_choice("the policy", text.lower(), _POLICIES)]


def _read(name: str, given: list[str], *expected: tuple[Parser, str]) -> Entry:
    """An entry from the `given` fields, with a parser and a default for each one `expected`."""
    if len(given) > len(expected):
        raise InvalidArgument(f"{name} has {len(given)} fields; it takes at most {len(expected)}")
    texts = [*given, *(default for _, default in expected[len(given) :])]
    return (name, *(parser(text) for (parser, _), text in zip(expected, texts)))


def _chain(entry: Callable[[str, list[str]], Entry]) -> Parser:
    def parse_chain(text: str) -> tuple[Entry, ...]:
        links = [link.split(":") for link in text.split("+")] if text else []
        return tuple(entry(name.lower(), given) for name, *given in links)

    return parse_chain


def _post_op(name: str, given: list[str]) -> Entry:
    name = name.removeprefix("binary_").removeprefix("eltwise_").replace(USE_DST, "_dst")
    check_choice("the post-op", name, ["sum", *ELTWISE_NAMES, *BINARY, "prelu", "select", "dw"])
    if name == "sum":
        return _read(name, given, (parse.number, "1"), (parse.integer, "0"), (parse.optional_dtype, "undef"))
    if name in ELTWISE_NAMES:
        return _read(name, given[:2], (parse.number, "0"), (parse.number, "0"))
    if name in BINARY:
        return _read(name, given, (parse.dtype, ""), (_mask, "0"), (parse.tag, "any"))
    return _read(name, given, (_mask, "0")) if name == "prelu" else (name, *given)


def _quantization(name: str, given: list[str]) -> Entry:
    check_choice("the argument", "msrc" if name.startswith("msrc") else name, _QUANTIZED)
    value = [(parse.number, "1")] if given and _mask(given[0]) == 0 else []
    return _read(name, given, (_mask, ""), *value, (parse.dtype, "f32"), (parse.sizes, "1"))


def _fpmath(text: str) -> Entry:
    mode, *given = text.split(":")
    return _read(choice(FPMATH_MODES)(mode), given, (parse.boolean, "false"))


def _dropout(text: str) -> Entry:
    seed = (parse.natural, "0")
    given = text.split(":") if text else []
    return _read("dropout", given, (parse.number, "0"), seed, (str, "any"), seed, (parse.boolean, "false"))


ATTRIBUTES = (
    Option("attr-scales", "", _chain(_quantization), unbuilt="scales"),
    Option("attr-zero-points", "", _chain(_quantization), unbuilt="zero points"),
    Option("attr-precomputed-reductions", "", _chain(_quantization), unbuilt="precomputed reductions"),
    Option("attr-post-ops", "", _chain(_post_op)),
    Option("attr-fpmath", "strict", _fpmath),
    Option("attr-acc-mode", "strict", choice(("strict", "relaxed", "any", "f32", "f16", "s32"))),
    Option("attr-dropout", "", _dropout, unbuilt="dropout masks"),
    Option("attr-rounding-mode", "", str, unbuilt="rounding modes"),
    Option("attr-deterministic", "false", parse.boolean),  # every kernel is
    Option("attr-scratchpad", "library", choice(("library", "user"))),  # verification always supplies a guarded one
)


def make_attr(values: Values, op: Op) -> Attr:
    fpmath, covers_integers = values["attr-fpmath"]
    if covers_integers and "weights" in op.descs and not DTYPES[op.descs["weights"].dtype].is_float:
        raise Unimplemented("fpmath for integer weights is not implemented")
    if values["attr-acc-mode"] in ("f16", "s32"):
        raise Unimplemented(f"accumulation in {values['attr-acc-mode']} is not implemented")
    return Attr([_make_post_op(entry, op) for entry in values["attr-post-ops"]], fpmath=fpmath)


def _make_post_op(entry: Entry, op: Op) -> PostOp:
    dst = op.descs[op.outputs[0].name]
    match entry:
        case ("sum", scale, zero_point, dtype):
            if dtype not in (None, dst.dtype):
                raise Unimplemented(f"a sum post-op that reads {dst.dtype} as {dtype} is not implemented")
            return PostSum(scale, zero_point)
        case (name, alpha, beta) if name in ELTWISE_NAMES:
            return PostEltwise(name, alpha, beta)
        case (name, dtype, mask, tag) if name in BINARY:
            return PostBinary(name, tensor(masked(dst.dims, mask), dtype, tag))
    raise Unimplemented(f"the {entry[0]} post-op is not implemented")


def masked(dims: tuple[int, ...], mask: int) -> list[int]:
    return [size if mask >> dim & 1 else 1 for dim, size in enumerate(dims)]
