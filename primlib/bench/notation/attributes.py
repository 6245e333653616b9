"""The --attr-* options, and the `Attr` that they describe.

An option is parsed before any problem is known, so its value holds masks, not dims. `make_attr` fits those to an op.
A mask is an integer whose bit n stands for dim n, or a policy such as `per_oc`, whose dims depend on the op.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from primlib.attr import (
    ACCUMULATION_MODES,
    FPMATH_MODES,
    Attr,
    PostBinary,
    PostEltwise,
    PostOp,
    PostPrelu,
    PostSum,
    Prologue,
    Quant,
)
from primlib.bench.notation import depthwise
from primlib.bench.notation import options as parse
from primlib.bench.notation.noise import (
    given_noise,
    make_dropout,
    make_rounding,
    parse_dropout,
    parse_rounding,
    spell_noise,
)
from primlib.bench.notation.options import Option, Parser, Values, choice
from primlib.bench.notation.spelling import UNSPELLABLE, spell_tag
from primlib.bench.notation.tensors import broadcast_mask, broadcast_shape, check_implemented, tensor
from primlib.errors import InvalidArgument, Unimplemented, check_choice
from primlib.formulas import BINARY, ELTWISE, USE_DST
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.post_ops import PostBinaryByGroup
from primlib.primitives.conv_depthwise import ConvDepthwise
from primlib.primitives.matmul import Matmul
from primlib.primitives.norm import LayerNorm

PostOpLink = tuple[Any, ...]  # one link of --attr-post-ops: the post-op's name, and then its fields
Field = tuple[Parser, str]  # the parser of one field of a link, and its default

ELTWISE_NAMES = [name.replace(USE_DST, "_dst") for name in ELTWISE]
eltwise_name = choice(ELTWISE_NAMES, "eltwise_", **dict(zip(ELTWISE, ELTWISE_NAMES)))

_EVERY_DIM = -1
_POLICY_MASKS = {
    "common": 0,
    "host_scalar": 0,
    "per_dim_0": 0b1,
    "per_dim_1": 0b10,
    "per_dim_2": 0b100,
    "per_dim_3": 0b1000,
    "per_oc": 0b10,
    "per_dim_01": 0b11,
    "per_ocic": 0b11,
    "per_tensor": _EVERY_DIM,
    "per_group": 0,  # of a grouped matmul; benchdnn does not have it
    "mx": _EVERY_DIM,
    "dynamic_fp": _EVERY_DIM,
}
_DYNAMIC_RULES: dict[int | str, str] = {"mx": "mx", "dynamic_fp": "fp"}  # by the policy
_QUANTIZED = ("src", "src0", "src1", "wei", "dst", "msrc", "attr_post_op_dw_wei", "attr_post_op_dw_dst")


class QuantLink(NamedTuple):
    """One link of --attr-scales or --attr-zero-points."""

    argument: str  # as benchdnn names it, such as "wei"
    mask: int | str
    value: float  # counts only if the mask leaves a single value
    dtype: str | None
    groups: tuple[int, ...]


def _parse_mask(text: str) -> int | str:
    return parse.natural(text) if text.isdigit() else check_choice("the policy", text.lower(), _POLICY_MASKS)


def _parse_fields(name: str, given: list[str], *expected: Field) -> tuple[Any, ...]:
    """Parse the `given` fields of the link `name`, and take the defaults of those that are left out."""
    if len(given) > len(expected):
        raise InvalidArgument(f"{name} has {len(given)} fields; it takes at most {len(expected)}")
    texts = given + [default for _, default in expected[len(given) :]]
    return tuple(parser(text) for (parser, _), text in zip(expected, texts))


def _parse_post_ops(text: str) -> tuple[PostOpLink, ...]:
    post_ops = []
    for link in parse.links(text):
        name, *given = re.sub("(?i)^dw_", "dw:", link).split(":")
        name = name.lower().removeprefix("binary_").removeprefix("eltwise_").replace(USE_DST, "_dst")
        check_choice("the post-op", name, ["sum", *ELTWISE_NAMES, *BINARY, "prelu", "select", "dw"])
        post_ops.append((name, *_parse_post_op_fields(name, given)))
    return tuple(post_ops)


def _parse_post_op_fields(name: str, given: list[str]) -> tuple[Any, ...]:
    operand = (parse.dtype, ""), (_parse_mask, "0"), (parse.tag, "any")
    if name == "sum":  # SCALE:ZERO_POINT:TYPE
        return _parse_fields(name, given, (parse.number, "1"), (parse.integer, "0"), (parse.optional_dtype, "undef"))
    if name in ELTWISE_NAMES:  # ALPHA:BETA
        return _parse_fields(name, given[:2], (parse.number, "0"), (parse.number, "0"))
    if name in BINARY and given[2:] == ["grouped"]:  # an operand whose rows are grouped as dst's are
        given = [*given[:2], "abx"]
    if name in BINARY:  # TYPE:MASK:TAG:STRIDES
        return _parse_fields(name, given, *operand, (parse.optional_sizes, ""))
    if name == "select":  # TYPE.MASK.TAG:CONDITION_MASK
        operand_fields = given[0].split(".") if given else []
        parsed_operand = _parse_fields(name, operand_fields, *operand)
        return parsed_operand + _parse_fields(name, given[1:], (_parse_mask, "per_tensor"))
    if name == "prelu":  # MASK
        return _parse_fields(name, given, (_parse_mask, "0"))
    return depthwise.parse_depthwise(given)


def _parse_quants(text: str) -> tuple[QuantLink, ...]:
    """Read a chain of ARGUMENT:MASK[:VALUE][:TYPE[:GROUPS]]. Only a mask that leaves a single value has the VALUE."""
    expected = (_parse_mask, ""), (parse.number, "1"), (parse.optional_dtype, "undef"), (parse.sizes, "1")
    quants = []
    for link in parse.links(text):
        argument, *given = link.split(":")
        argument = argument.lower()
        check_choice("the argument", "msrc" if argument.startswith("msrc") else argument, _QUANTIZED)
        if given and _mask_bits(_parse_mask(given[0])) != 0:
            given.insert(1, "1")
        quants.append(QuantLink(argument, *_parse_fields(argument, given, *expected)))
    return tuple(quants)


def _parse_fpmath(text: str) -> tuple[Any, ...]:
    """Read MODE[:APPLIES_TO_INTEGERS]."""
    mode, *given = text.split(":")
    mode = choice(FPMATH_MODES)(mode)
    return mode, *_parse_fields(mode, given, (parse.boolean, "false"))


def _parse_prologue(text: str) -> tuple[Any, ...]:
    """Read rms[:EPSILON], layer[:EPSILON] or gate."""
    if not text:
        return ()
    name, *given = text.split(":")
    name = choice(("rms", "layer", "gate"))(name)
    expected = [] if name == "gate" else [(parse.number, "1e-5")]
    return name, *_parse_fields(name, given, *expected)


ATTRIBUTES = (
    Option("attr-scales", "", _parse_quants),
    Option("attr-zero-points", "", _parse_quants),
    Option("attr-precomputed-reductions", "", _parse_quants),
    Option("attr-post-ops", "", _parse_post_ops),
    Option("attr-prologue", "", _parse_prologue),  # benchdnn does not have it
    Option("attr-fpmath", "strict", _parse_fpmath),
    Option("attr-acc-mode", "strict", choice(ACCUMULATION_MODES)),
    Option("attr-dropout", "", parse_dropout),
    Option("attr-rounding-mode", "", parse_rounding),
    Option("attr-deterministic", "false", parse.boolean),  # has no effect, since every kernel is deterministic
    Option("attr-scratchpad", "library", choice(("library", "user"))),  # has no effect: verification supplies its own
)


def has_sum_post_op(values: Values) -> bool:
    return any(name == "sum" for name, *_ in values["attr-post-ops"])


def make_attr(values: Values, op: Op) -> Attr:
    """Build the attributes that the options describe for this op."""
    if isinstance(op, ConvDepthwise):
        return depthwise.joined_attr(*map(make_attr, depthwise.split_options(values), (op.first, op.second)))
    fpmath, _ = values["attr-fpmath"]  # integer weights under a float src are dequantized, whatever the second field
    dynamic = [link for link in values["attr-scales"] if _is_dynamic_src(link)]
    scales = [link for link in values["attr-scales"] if link not in dynamic]
    return Attr(
        [_make_post_op(_with_group_policy(link, values), op) for link in values["attr-post-ops"]],
        scales={_argument_name(link, op): _make_quant(link, op) for link in scales},
        zero_points={_argument_name(link, op): _make_quant(link, op) for link in values["attr-zero-points"]},
        fpmath=fpmath,
        dropout=make_dropout(values, op),
        rounding=make_rounding(values, op),
        accumulation=values["attr-acc-mode"],
        prologue=_make_prologue(values["attr-prologue"], op) if values["attr-prologue"] else None,
        dynamic_scales=_dynamic_group(dynamic[-1]) if dynamic else None,
        precomputed_reductions=_reductions_group(values["attr-precomputed-reductions"], op),
    )


def _with_group_policy(link: PostOpLink, values: Values) -> PostOpLink:
    """Where --grouped divides the rows, benchdnn takes a binary post-op's mask of 0 for one value for each group."""
    grouping = values.get("grouped")
    if grouping and grouping.dim == 0 and link[0] in BINARY and link[2] in (0, "common"):
        return (*link[:2], "per_group", *link[3:])
    return link


def _reductions_group(links: tuple[QuantLink, ...], op: Op) -> int | None:
    if not links:
        return None
    *others, group = links[-1].groups
    is_of_src = all(link.argument == "src" for link in links) and links[-1].dtype in (None, "s32")
    is_whole = is_of_src and _make_quant(links[-1], op).mask == 2 ** op.descs["src"].ndim - 1
    if not is_whole or any(size != 1 for size in others):
        raise Unimplemented("precomputed reductions are implemented only in the form src:per_tensor:s32:1x32")
    return group


def _is_dynamic_src(link: QuantLink) -> bool:
    return link.argument == "src" and link.mask == "dynamic_fp"


def _dynamic_group(link: QuantLink) -> int:
    *others, group = link.groups
    if link.dtype not in (None, "f32") or any(size != 1 for size in others):
        raise Unimplemented(
            "dynamic scales of src are implemented in f32 and within a row, as in src:dynamic_fp:f32:1x32"
        )
    return group


def _make_prologue(link: tuple[Any, ...], op: Op) -> Prologue:
    """A norm has an f32 factor for each column, and a gate a tensor like src."""
    if "src" not in op.descs:
        raise InvalidArgument(f"attr has a prologue; {type(op).__name__} has no src")
    return _usual_prologue(op.descs["src"], *link)


def _usual_prologue(src: MemoryDesc, name: str, *epsilon: float) -> Prologue:
    if name == "gate":
        return Prologue.gate(MemoryDesc(src.dims, src.dtype))
    row = MemoryDesc(broadcast_shape(src.dims, 1 << (src.ndim - 1)))
    return Prologue.rms_norm(row, *epsilon) if name == "rms" else Prologue.layer_norm(row, row, *epsilon)


def given_values(values: Values, op: Op) -> dict[str, Any]:
    """Return the single scales and zero points, probability and seeds that the options spell out, by argument."""
    if isinstance(op, ConvDepthwise):
        return depthwise.joined_arguments(*map(given_values, depthwise.split_options(values), (op.first, op.second)))
    given = given_noise(values, op)
    for option, suffix in ("attr-scales", "scales"), ("attr-zero-points", "zero_points"):
        last_links = {_argument_name(link, op): link for link in values[option] if not _is_dynamic_src(link)}
        for name, link in last_links.items():
            if not _make_quant(link, op).mask:
                given[f"{name}_{suffix}"] = link.value
    return given


def _argument_name(link: QuantLink, op: Op) -> str:
    """Translate benchdnn's name for the link's argument: "wei" is "weights", and "src1" and "msrc1" are "src_1"."""
    if link.argument in ("src", "src0"):
        return "src_0" if "src_0" in op.descs else "src"
    if link.argument == "wei":
        return "weights"
    return re.sub("^m?src(?=[0-9])", "src_", link.argument)


def _make_quant(link: QuantLink, op: Op) -> Quant:
    name = _argument_name(link, op)
    if name not in op.descs:
        raise InvalidArgument(f"scales or zero points name {link.argument}; {type(op).__name__} has no such argument")
    if link.dtype:
        check_implemented(link.dtype)
    rank = op.descs[name].ndim
    mask = _quant_mask(link.mask, op, name)
    return Quant(mask, dtype=link.dtype, groups=link.groups[-rank:], dynamic=_DYNAMIC_RULES.get(link.mask))


def _quant_mask(mask: int | str, op: Op, name: str) -> int:
    """Return the bits of a mask over the argument `name`. Where the output channels are depends on the op."""
    rank = op.descs[name].ndim
    if isinstance(op, Matmul) and mask in ("per_oc", "per_dim_1"):
        return 1 << (rank - 1)
    if isinstance(op, Matmul) and mask == "per_ocic":
        return 0b11 << (rank - 2)
    if name == "weights" and mask == "per_oc":
        return 0b11 if getattr(op, "has_group_dim", False) else 0b1
    return _mask_bits(mask) % (1 << rank)


def _mask_bits(mask: int | str) -> int:
    return _POLICY_MASKS[mask] if isinstance(mask, str) else mask


def _make_post_op(link: PostOpLink, op: Op) -> PostOp:
    dst = op.descs[op.outputs[0].name]

    def operand(dtype: str, mask: int | str, tag: str, strides: tuple[int, ...] = ()) -> MemoryDesc:
        is_last_dim = mask == "per_oc" and isinstance(op, LayerNorm)
        bits = 1 << (dst.ndim - 1) if is_last_dim else _mask_bits(mask)
        return tensor(broadcast_shape(dst.dims, bits), dtype, tag, strides)

    match link:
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
        case (name, dtype, "per_group", tag, strides) if name in BINARY:
            groups, _ = op.dims_by_group or (1, 1)
            return PostBinaryByGroup(name, tensor((groups, 1), dtype, tag, strides))
        case (name, dtype, mask, tag, strides) if name in BINARY:
            return PostBinary(name, operand(dtype, mask, tag, strides))
    raise Unimplemented(f"the {link[0]} post-op is implemented only for a convolution")


def spell_attr(attr: Attr, op: Op | None = None) -> list[str]:
    """Return the options that give `attr` back, with the post-op that a `ConvDepthwise` stands for."""
    scales = [_spell_quant(name, quant) for name, quant in attr.scales.items()]
    if attr.dynamic_scales:
        scales.append(f"src:dynamic_fp:f32:1x{attr.dynamic_scales}")
    post_ops = list(map(_spell_post_op, attr.post_ops))
    if isinstance(op, ConvDepthwise):
        post_ops, scales = depthwise.spell_depthwise(op, post_ops, scales)
    reductions = attr.precomputed_reductions
    texts = {
        "attr-scales": "+".join(scales),
        "attr-prologue": _spell_prologue(attr.prologue) if attr.prologue else "",
        "attr-zero-points": "+".join(_spell_quant(name, quant) for name, quant in attr.zero_points.items()),
        "attr-precomputed-reductions": f"src:per_tensor:s32:1x{reductions}" if reductions else "",
        "attr-post-ops": "+".join(post_ops),
        "attr-fpmath": attr.fpmath,
        "attr-acc-mode": attr.accumulation,
        **spell_noise(attr),
    }
    return [f"--{name}={text}" for name, text in texts.items() if text not in ("", "strict")]


def _spell_prologue(prologue: Prologue) -> str:
    link = (prologue.norm, prologue.epsilon) if prologue.norm else ("gate",)
    usual = _usual_prologue(MemoryDesc((1,)), *link)
    if usual.formula is not prologue.formula or usual.operands.keys() != prologue.operands.keys():
        raise Unimplemented(UNSPELLABLE)
    return ":".join(map(str, link))


def _spell_quant(name: str, quant: Quant) -> str:
    argument = "wei" if name == "weights" else name.replace("src_", "msrc")
    policies = {rule: policy for policy, rule in _DYNAMIC_RULES.items()}
    fields = [argument, str(policies[quant.dynamic] if quant.dynamic else quant.mask)]
    if not quant.mask:
        fields.append("2")  # an attribute does not hold its values, so any but the neutral one will do
    fields.append(str(quant.dtype))
    if quant.groups:
        fields.append("x".join(map(str, quant.groups)))
    return ":".join(fields)


def _spell_post_op(post_op: PostOp) -> str:
    match post_op:
        case PostSum(scale, zero_point, None):
            return f"sum:{scale!r}:{zero_point}"
        case PostSum(scale, zero_point, dtype):
            return f"sum:{scale!r}:{zero_point}:{dtype}"
        case PostEltwise(algorithm, alpha, beta):
            return f"{eltwise_name(algorithm)}:{alpha!r}:{beta!r}"
        case PostPrelu(desc):
            return f"prelu:{broadcast_mask(desc)}"
        case PostBinaryByGroup(algorithm, desc, None):
            return f"{algorithm}:{desc.dtype}:per_group:{spell_tag(desc)}"
        case PostBinary(algorithm, desc, None):
            return f"{algorithm}:{desc.dtype}:{broadcast_mask(desc)}:{spell_tag(desc)}"
        case PostBinary(_, desc, condition) if condition:
            return f"select:{desc.dtype}.{broadcast_mask(desc)}.{spell_tag(desc)}:{broadcast_mask(condition)}"
    raise Unimplemented(UNSPELLABLE)
