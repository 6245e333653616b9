"""What planners share: declining with a reason, and resolving layouts."""

from __future__ import annotations

from collections.abc import Collection

from primlib.attr import Attr
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op


class Declined(Exception):
    """An implementation cannot take a problem. The message names the value that it saw."""


def require(condition: object, reason: str) -> None:
    """Decline with `reason` unless the condition holds."""
    if not condition:
        raise Declined(reason)


def require_types(op: Op, allowed: Collection[str], *names: str) -> None:
    """Decline unless the named arguments (by default, all of them) have one of the allowed types."""
    for name, desc in op.descs.items():
        if name in names or not names:
            require(desc.dtype in allowed, f"{name} is {desc.dtype}; needs {' or '.join(allowed)}")


def require_elements(op: Op) -> None:
    """Decline a problem in which any tensor is empty."""
    for name, desc in op.descs.items():
        require(desc.size, f"{name} has dims {desc.dims}; needs at least one element")


def resolve_layouts(op: Op, attr: Attr, **preferred: str) -> dict[str, MemoryDesc]:
    """Every execute-time argument, with "any" replaced by its preferred tag, its op's choice, or row-major.

    No dim of the result is `varying`, so a kernel is written for these very sizes. See `with_varying_dims`.
    """
    wished = {name: desc.with_layout(preferred[name]) for name, desc in op.descs.items() if name in preferred}
    row_major = {name: MemoryDesc(desc.dims, desc.dtype) for name, desc in op.descs.items()}
    descs = op.with_descs(wished).with_descs(row_major).descs
    output = descs[op.outputs[0].name]
    for name, desc in attr.arguments({"dst": output, **descs}).items():
        descs[name] = desc.like(output) if desc.is_any else desc
    return {name: desc.fixed() for name, desc in descs.items()}


def require_layouts(op: Op, attr: Attr, **needed: str) -> dict[str, MemoryDesc]:
    """As `resolve_layouts`, but declines an argument that is fixed to another layout."""
    descs = resolve_layouts(op, attr, **needed)
    for name, tag in needed.items():
        if name in descs:
            require(descs[name] == descs[name].with_layout(tag), f"{name} is {descs[name]}; needs {tag}")
    return descs


def with_varying_dims(op: Op, attr: Attr, descs: Descs) -> dict[str, MemoryDesc]:
    """Resolved `descs` with the problem's `varying` dims marked, for a kernel that takes their sizes as scalars.

    A varying dim is addressed by its stride even at size 1. So an unnamed one of size 1 stays fixed if it might
    broadcast: if that dim is longer in the output, or in another tensor in which it varies.
    """
    marked = dict(descs)
    for name, desc in op.descs.items():
        kept = {}
        for dim, symbol in desc.varying.items():
            if symbol is not None or not _may_broadcast(desc, dim, op):
                kept[dim] = symbol
        marked[name] = descs[name].with_varying(kept)
    output = marked[op.outputs[0].name]
    for name, desc in attr.operands.items():
        marked[name] = varying_like(descs[name].with_varying(desc.varying), output)
    return marked


def varying_like(desc: MemoryDesc, model: MemoryDesc) -> MemoryDesc:
    """A descriptor that broadcasts to `model`, varying in each dim in which it spans a varying dim of the model.

    Where both have size 1, it spans the dim only if it is already marked so.
    """
    varying = {}
    for dim, symbol in model.varying.items():
        if desc.dims[dim] == model.dims[dim] and (desc.dims[dim] != 1 or dim in desc.varying):
            varying[dim] = symbol
    return desc.with_varying(varying)


def _may_broadcast(desc: MemoryDesc, dim: int, op: Op) -> bool:
    if desc.dims[dim] != 1:
        return False
    output = op.outputs[0].name
    for name, other in op.descs.items():
        if other.ndim == desc.ndim and other.dims[dim] != 1 and (name == output or dim in other.varying):
            return True
    return False
