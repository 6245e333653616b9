"""What planners share: declining with a reason, and resolving layouts."""

from __future__ import annotations

from collections.abc import Collection

from primlib.attr import Attr
from primlib.layout import MemoryDesc
from primlib.op import Op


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
    """Every execute-time argument, with "any" replaced by its preferred tag, its op's choice, or row-major."""
    wished = {name: desc.with_layout(preferred[name]) for name, desc in op.descs.items() if name in preferred}
    row_major = {name: MemoryDesc(desc.dims, desc.dtype) for name, desc in op.descs.items()}
    descs = op.with_descs(wished).with_descs(row_major).descs
    output = descs[op.outputs[0].name]
    for name, desc in attr.arguments({"dst": output, **descs}).items():
        descs[name] = desc.like(output) if desc.is_any else desc
    return descs


def require_layouts(op: Op, attr: Attr, **needed: str) -> dict[str, MemoryDesc]:
    """As `resolve_layouts`, but declines an argument that is fixed to another layout."""
    descs = resolve_layouts(op, attr, **needed)
    for name, tag in needed.items():
        if name in descs:
            require(descs[name] == descs[name].with_layout(tag), f"{name} is {descs[name]}; needs {tag}")
    return descs
