"""Options that every driver has and benchdnn lacks. With them a command line can describe any problem of the library.

`--md=dst:2x3:f16:5x1` replaces an argument's descriptor, and `--runtime-dims=src:1` makes a mask of its dims vary.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.bench.notation import options as parse
from primlib.bench.notation.options import Option, Values
from primlib.bench.notation.tensors import dims_in_mask, mask_of_dims
from primlib.errors import InvalidArgument, check_choice
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.primitives.sources import Variadic


def _parse_descs(text: str) -> tuple[tuple[str, MemoryDesc], ...]:
    """Read a chain of ARGUMENT:DIMS:TYPE:LAYOUT, where a layout is a tag or strides."""
    descs = []
    for link in filter(None, parse.links(text)):
        name, dims, dtype, layout = parse.fields(str, 4)(link)
        if layout[:1].isdigit():
            desc = MemoryDesc(parse.sizes(dims), dtype.lower(), strides=parse.sizes(layout))
        else:
            desc = MemoryDesc(parse.sizes(dims), dtype.lower(), layout)
        descs.append((name, desc))
    return tuple(descs)


def _parse_masks(text: str) -> tuple[tuple[str, int], ...]:
    """Read a chain of ARGUMENT:MASK."""
    masks = []
    for link in filter(None, parse.links(text)):
        name, mask = parse.fields(str, 2)(link)
        masks.append((name, parse.natural(mask)))
    return tuple(masks)


OVERRIDES = (
    Option("md", "", _parse_descs),
    Option("runtime-dims", "", _parse_masks),
    Option("skip-invalid", "true", parse.boolean),
)


def overridden_op(op: Op, values: Values) -> Op:
    """Apply --md and --runtime-dims to the op that a driver has built."""
    descs = {name: desc for name, desc in values["md"] if not name.startswith("post_op_")}
    if descs:
        _check_names("--md", descs, op.descs)
        op = _replace_descs(op, descs)
    masks = dict(values["runtime-dims"])
    if masks:
        _check_names("--runtime-dims", masks, op.descs)
        op = op.with_varying({name: dims_in_mask(mask, op.descs[name].ndim) for name, mask in masks.items()})
    return op


def varying_dims(op: Op) -> dict[str, list[int]]:
    """List the dims that vary, for each argument that has any. A command line cannot give their names."""
    return {name: list(desc.varying) for name, desc in op.descs.items() if desc.varying}


def _replace_descs(op: Op, descs: dict[str, MemoryDesc]) -> Op:
    """Return the op with these descriptors, validated again. Of a workspace, only the layout can change."""
    changes: dict[str, Any] = {name: desc for name, desc in descs.items() if name != "workspace"}
    if isinstance(op, Variadic):
        changes["srcs"] = [changes.pop(name, desc) for name, desc in op.sources.items()]
    changed = replace(op.fixed(), **changes)
    if "workspace" in descs:
        given = descs["workspace"]
        needed = changed.descs["workspace"].with_layout("any")
        if given.with_layout("any") != needed:
            raise InvalidArgument(f"workspace is {given}; it needs the dims and the type of {needed}")
        changed = changed.with_tensors({"workspace": given})
    return changed.with_varying(varying_dims(op))


def overridden_attr(attr: Attr, values: Values) -> Attr:
    """Apply --md to the operands of the post-ops."""
    descs = {name: desc for name, desc in values["md"] if name.startswith("post_op_")}
    _check_names("--md", descs, attr.operands)
    return attr.with_operands(attr.operands | descs) if descs else attr


def _check_names(option: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        check_choice(f"an argument in {option}", name, known)


def spell_descs(descs: Descs) -> str:
    links = [f"{name}:{desc}".replace("strides=", "") for name, desc in descs.items()]
    return "--md=" + "+".join(links)


def spell_runtime_dims(op: Op) -> str:
    links = [f"{name}:{mask_of_dims(dims)}" for name, dims in varying_dims(op).items()]
    return "--runtime-dims=" + "+".join(links)
