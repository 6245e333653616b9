"""The options by which any driver takes every problem of the library, beyond what benchdnn's options can say."""

from __future__ import annotations

import copy
from collections.abc import Collection

from primlib.attr import Attr
from primlib.bench import options as parse
from primlib.bench.driver import bits
from primlib.bench.options import Option, Values
from primlib.errors import check_choice
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op


def _descs(text: str) -> tuple[tuple[str, MemoryDesc], ...]:
    return tuple(_desc(*parse.fields(str, 4)(link)) for link in text.split("+") if text)


def _desc(name: str, dims: str, dtype: str, layout: str) -> tuple[str, MemoryDesc]:
    strides = parse.sizes(layout) if layout[:1].isdigit() else ()
    return name, MemoryDesc(parse.sizes(dims), dtype, None if strides else layout, strides or None)


def _masks(text: str) -> tuple[tuple[str, int], ...]:
    links = (parse.fields(str, 2)(link) for link in text.split("+") if text)
    return tuple((name, parse.natural(mask)) for name, mask in links)


OVERRIDES = (
    Option("md", "", _descs),
    Option("runtime-dims", "", _masks),
    Option("skip-invalid", "true", parse.boolean),
)


def overridden_op(op: Op, values: Values) -> Op:
    if descs := {name: desc for name, desc in values["md"] if not name.startswith("post_op_")}:
        _check_names("--md", descs, op.descs)
        op = copy.copy(op)
        vars(op).update(descs)
        op._share_layouts()
        op.__post_init__()
    if masks := dict(values["runtime-dims"]):
        _check_names("--runtime-dims", masks, op.descs)
        op = op.with_runtime({name: bits(mask, op.descs[name].ndim) for name, mask in masks.items()})
    return op


def overridden_attr(attr: Attr, values: Values) -> Attr:
    descs = {name: desc for name, desc in values["md"] if name.startswith("post_op_")}
    _check_names("--md", descs, attr.operands)
    return attr.with_operands(attr.operands | descs) if descs else attr


def _check_names(option: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        check_choice(f"an argument in {option}", name, known)


def spell_descs(descs: Descs) -> str:
    return "--md=" + "+".join(f"{name}:{desc}".replace("strides=", "") for name, desc in descs.items())


def spell_runtime(op: Op) -> str:
    masks = {name: sum(1 << dim for dim in op.runtime.get(name, ())) for name in op.descs}
    return "--runtime-dims=" + "+".join(f"{name}:{mask}" for name, mask in masks.items() if mask)
