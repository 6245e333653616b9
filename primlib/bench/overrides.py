"""The options by which any driver takes every problem of the library, beyond what benchdnn's options can say."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.bench.driver import bits, to_mask
from primlib.bench.parse import options as parse
from primlib.bench.parse.options import Option, Values
from primlib.errors import InvalidArgument, check_choice
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.primitives.sources import Variadic


def _descs(text: str) -> tuple[tuple[str, MemoryDesc], ...]:
    return tuple(_desc(*parse.fields(str, 4)(link)) for link in parse.links(text) if link)


def _desc(name: str, dims: str, dtype: str, layout: str) -> tuple[str, MemoryDesc]:
    strides = parse.sizes(layout) if layout[:1].isdigit() else ()
    return name, MemoryDesc(parse.sizes(dims), dtype.lower(), None if strides else layout, strides or None)


def _masks(text: str) -> tuple[tuple[str, int], ...]:
    links = (parse.fields(str, 2)(link) for link in parse.links(text) if link)
    return tuple((name, parse.natural(mask)) for name, mask in links)


OVERRIDES = (
    Option("md", "", _descs),
    Option("runtime-dims", "", _masks),
    Option("skip-invalid", "true", parse.boolean),
)


def overridden_op(op: Op, values: Values) -> Op:
    if descs := {name: desc for name, desc in values["md"] if not name.startswith("post_op_")}:
        _check_names("--md", descs, op.descs)
        op = _with_descs(op, descs)
    if masks := dict(values["runtime-dims"]):
        _check_names("--runtime-dims", masks, op.descs)
        op = op.with_runtime({name: bits(mask, op.descs[name].ndim) for name, mask in masks.items()})
    return op


def _with_descs(op: Op, descs: dict[str, MemoryDesc]) -> Op:
    """Validated again. A workspace is no field, and only its layout is free."""
    changes: dict[str, Any] = {name: desc for name, desc in descs.items() if name != "workspace"}
    if isinstance(op, Variadic):
        changes["srcs"] = [changes.pop(name, desc) for name, desc in op.sources.items()]
    op = replace(op, **changes).with_runtime(op.runtime)
    if given := descs.get("workspace"):
        if given.with_layout("any") != (needed := op.descs["workspace"].with_layout("any")):
            raise InvalidArgument(f"workspace is {given}; it needs the dims and the type of {needed}")
        vars(op)["workspace"] = given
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
    masks = {name: to_mask(op.runtime.get(name, ())) for name in op.descs}
    return "--runtime-dims=" + "+".join(f"{name}:{mask}" for name, mask in masks.items() if mask)
