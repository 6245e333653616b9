"""Outlines: a plan without the sizes that reach its kernel as launch arguments. An outline serves as a `source_key`.

A map over 7 x 384 elements and one over 90 x 384 have equal outlines if the first dim is `varying`. The second is then
not rendered, but takes the source of the first.

An outline leaves out only the values of launch arguments, the varying sizes of descriptors, and the fields that a
dataclass names in `launch_arguments`. Any other number stays in, so at worst a source is rendered again.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from primlib.cl.index import Index
from primlib.cl.plan import Tensor, known_factor
from primlib.expr import Expr
from primlib.layout import MemoryDesc

_PLAIN = {int, bool, str, type(None), Expr}


def outline(part: Any) -> Hashable:
    """The outline of a plan, or of any part of one."""
    kind: Any = type(part)
    if kind in _PLAIN:
        return part
    if kind in (Index, float):  # as text, in which 0.0 and -0.0 differ
        return str(part)
    if kind is MemoryDesc:
        return _outline_of_desc(part) if part.varying else (part, part.order, part.blocks)
    if isinstance(part, (tuple, list)):
        return tuple(map(outline, part))
    if isinstance(part, Mapping):
        return tuple((name, outline(value)) for name, value in part.items())
    if is_dataclass(part):
        return kind.__name__, *[outline(getattr(part, name)) for name in _printed_fields(kind)]
    return part


def outline_without(plan: Any, *names: str) -> Hashable:
    """The outline of a dataclass but for these fields, which the caller puts into the key in a form of its own."""
    kind: Any = type(plan)
    kept = [name for name in _printed_fields(kind) if name not in names]
    return kind.__name__, *[outline(getattr(plan, name)) for name in kept]


@functools.cache
def _printed_fields(kind: Any) -> list[str]:
    """The fields of a dataclass that a source may depend on."""
    hidden = getattr(kind, "launch_arguments", ())
    return [field.name for field in fields(kind) if field.name not in hidden]


def _outline_of_desc(desc: MemoryDesc) -> Hashable:
    """Of a varying size there remains whether it is 0 or 1, and whether it has the factor that its Dim promises."""
    dims: list[Hashable] = list(desc.dims)
    for dim, symbol in desc.varying.items():
        size = desc.dims[dim]
        dims[dim] = str(symbol), min(size, 2), known_factor(desc, dim), size % known_factor(desc, dim)
    tensor = Tensor("tensor", desc)
    strides = [str(tensor.stride(dim)) for dim in range(desc.ndim)]
    return desc.dtype, tuple(dims), desc.order, desc.blocks, tuple(strides), desc.packing
