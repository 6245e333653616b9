"""The --attr-* options, and the Attr that they describe."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from primlib.attr import FPMATH_MODES, Attr, PostBinary, PostEltwise, PostOp, PostPrelu, PostSum, Quant
from primlib.bench.driver import tensor, to_mask
from primlib.bench.parse import options as parse
from primlib.bench.parse.options import Option, Parser, Values, choice
from primlib.bench.spelling import UNSPELLABLE, spell_tag
from primlib.errors import InvalidArgument, Unimplemented, check_choice
from primlib.formulas import BINARY, ELTWISE, USE_DST
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.matmul import Matmul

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


def _mask(text: str) -> int | str:
    """A number, or a policy, whose meaning depends on the driver."""
    return parse.natural(text) if text.isdigit() else check_choice("the policy", text.lower(), _POLICIES)


def _read(name: str, given: list[str], *expected: tuple[Parser, str]) -> Entry:
    """An entry from the `given` fields, with a parser and a default for each one `expected`."""
    if len(given) > len(expected):
        raise InvalidArgument(f"{name} has {len(given)} fields; it takes at most {len(expected)}")
    texts = [*given, *(default for _, default in expected[len(given) :])]
    return (name, *(parser(text) for (parser, _), text in zip(expected, texts)))


def _chain(entry: Callable[[str, list[str]], Entry]) -> Parser:
    def parse_chain(text: str) -> tuple[Entry, ...]:
        links = (link.split(":") for link in parse.links(text))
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
    if name == "select":
        operand = _read(name, "".join(given[:1]).split("."), (parse.dtype, ""), (_mask, "0"), (parse.tag, "any"))
        return (*operand, *_read(name, given[1:], (_mask, "per_tensor"))[1:])
    return _read(name, given, (_mask, "0")) if name == "prelu" else (name, *given)


def _quantization(name: str, given: list[str]) -> Entry:
    check_choice("the argument", "msrc" if name.startswith("msrc") else name, _QUANTIZED)
    if given and _mask(given[0]) not in (0, "common", "host_scalar"):
        given.insert(1, "1")  # only a single value is spelled out
    return _read(name, given, (_mask, ""), (parse.number, "1"), (parse.optional_dtype, "undef"), (parse.sizes, "1"))


def _fpmath(text: str) -> Entry:
    mode, *given = text.split(":")
    return _read(choice(FPMATH_MODES)(mode), given, (parse.boolean, "false"))


def _dropout(text: str) -> Entry:
    seed = (parse.natural, "0")
    given = text.split(":") if text else []
    return _read("dropout", given, (parse.number, "0"), seed, (str, "any"), seed, (parse.boolean, "false"))


ATTRIBUTES = (
    Option("attr-scales", "", _chain(_quantization)),
    Option("attr-zero-points", "", _chain(_quantization)),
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
    """Integer weights under a float src are always dequantized, so the second field of fpmath changes nothing."""
    if values["attr-acc-mode"] in ("f16", "s32"):
        raise Unimplemented(f"accumulation in {values['attr-acc-mode']} is not implemented")
    return Attr(
        [_make_post_op(entry, op) for entry in values["attr-post-ops"]],
        scales=dict(_make_quant(entry, op) for entry in values["attr-scales"]),
        zero_points=dict(_make_quant(entry, op) for entry in values["attr-zero-points"]),
        fpmath=values["attr-fpmath"][0],
    )


def given_values(values: Values, op: Op) -> dict[str, float]:
    """The scales and zero points whose single value the options spell out, by execute-time argument."""
    given: dict[str, float] = {}
    for option, suffix in ("attr-scales", "scales"), ("attr-zero-points", "zero_points"):
        entries = {_argument(entry[0], op): entry for entry in values[option]}
        given |= {f"{name}_{suffix}": entry[2] for name, entry in entries.items() if not _make_quant(entry, op)[1].mask}
    return given


def _make_quant(entry: Entry, op: Op) -> tuple[str, Quant]:
    spelled, policy, _, dtype, groups = entry
    if policy in ("mx", "dynamic_fp"):
        raise Unimplemented("mx and dynamic scales are not implemented")
    name = _argument(spelled, op)
    if name not in op.descs:
        raise InvalidArgument(f"scales or zero points name {spelled}; {type(op).__name__} has no such argument")
    rank = op.descs[name].ndim
    mask = _bits(policy) % (1 << rank)
    if isinstance(op, Matmul) and policy in ("per_oc", "per_dim_1", "per_ocic"):
        mask = (3 << rank - 2) if policy == "per_ocic" else 1 << rank - 1
    elif name == "weights" and policy == "per_oc":
        mask = 3 if getattr(op, "has_group_dim", False) else 1
    return name, Quant(mask, dtype=dtype and tensor([1], dtype, "a").dtype, groups=groups[-rank:])


def _argument(spelled: str, op: Op) -> str:
    if spelled == "src" and "src_0" in op.descs:
        return "src_0"
    return "weights" if spelled == "wei" else re.sub("^m?src(?=[0-9])", "src_", spelled)


def _make_post_op(entry: Entry, op: Op) -> PostOp:
    dst = op.descs[op.outputs[0].name]

    def operand(dtype: str, policy: int | str, tag: str) -> MemoryDesc:
        is_last = policy == "per_oc" and type(op).__name__.startswith("LayerNorm")
        return tensor(masked(dst.dims, 1 << dst.ndim - 1 if is_last else _bits(policy)), dtype, tag)

    match entry:
        case ("sum", scale, zero_point, dtype):
            if dtype not in (None, dst.dtype) and {dtype, dst.dtype} != {"s8", "u8"}:
                raise Unimplemented(f"a sum post-op that reads {dst.dtype} as {dtype} is not implemented")
            return PostSum(scale, zero_point, None if dtype == dst.dtype else dtype)
        case ("prelu", mask):
            return PostPrelu(operand("f32", mask, "axb"))
        case ("select", dtype, mask, tag, condition_mask):
            return PostBinary("select", operand(dtype, mask, tag), operand("s8", condition_mask, "any"))
        case (name, alpha, beta) if name in ELTWISE_NAMES:
            return PostEltwise(name, alpha, beta)
        case (name, dtype, mask, tag) if name in BINARY:
            return PostBinary(name, operand(dtype, mask, tag))
    raise Unimplemented(f"the {entry[0]} post-op is not implemented")


def _bits(policy: int | str) -> int:
    return _POLICIES[policy] if isinstance(policy, str) else policy


def masked(dims: tuple[int, ...], mask: int) -> list[int]:
    return [size if mask >> dim & 1 else 1 for dim, size in enumerate(dims)]


def mask_of(desc: MemoryDesc) -> int:
    return to_mask(dim for dim, size in enumerate(desc.dims) if size != 1)


def spell_attr(op: Op, attr: Attr) -> list[str]:
    """The options that give `attr` back."""
    words = {
        "attr-scales": "+".join(_spell_quant(name, quant) for name, quant in attr.scales.items()),
        "attr-zero-points": "+".join(_spell_quant(name, quant) for name, quant in attr.zero_points.items()),
        "attr-post-ops": "+".join(map(_spell_post_op, attr.post_ops)),
        "attr-fpmath": attr.fpmath,
    }
    return [f"--{name}={text}" for name, text in words.items() if text not in ("", "strict")]


def _spell_quant(name: str, quant: Quant) -> str:
    spelled = "wei" if name == "weights" else name.replace("src_", "msrc")
    value, groups = [] if quant.mask else [2], ["x".join(map(str, quant.groups))] if quant.groups else []
    return ":".join(map(str, [spelled, quant.mask, *value, quant.dtype, *groups]))


def _spell_post_op(post_op: PostOp) -> str:
    match post_op:
        case PostSum(scale, zero_point, dtype):
            return f"sum:{scale!r}:{zero_point}" + (f":{dtype}" if dtype else "")
        case PostEltwise(algorithm, alpha, beta):
            return f"{eltwise_name(algorithm)}:{alpha!r}:{beta!r}"
        case PostPrelu(desc):
            return f"prelu:{mask_of(desc)}"
        case PostBinary(algorithm, desc, None):
            return f"{algorithm}:{desc.dtype}:{mask_of(desc)}:{spell_tag(desc)}"
        case PostBinary(_, desc, condition) if condition:
            return f"select:{desc.dtype}.{mask_of(desc)}.{spell_tag(desc)}:{mask_of(condition)}"
    raise Unimplemented(UNSPELLABLE)
