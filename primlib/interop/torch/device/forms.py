"""In-place and `out=` operators, and the functional ones that they derive from. Their schemas show which is which."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from primlib.interop.torch.aten.table import overload
from primlib.interop.torch.aten.types import torch

TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")  # a factory's, which an `out` tensor replaces
_IRREGULAR = {"normal_": "normal_functional", "bernoulli_.float": "bernoulli.p"}  # the functional form of each


def is_out(op: Any) -> bool:
    return any(formal.is_out for formal in op._schema.arguments)


def is_in_place(op: Any) -> bool:
    formals = op._schema.arguments
    name = op.overloadpacket.__name__
    is_named_so = name.endswith("_") and not name.endswith("__")
    return is_named_so and [formal.is_write for formal in formals] == [True] + [False] * (len(formals) - 1)


@functools.cache
def functional_form(op: Any) -> Any:
    """The operator that returns what an in-place or `out=` one writes, or None if there is none."""
    name = op.__name__.removesuffix(".default")
    if name in _IRREGULAR:
        return overload(_IRREGULAR[name])
    packet = op.overloadpacket.__name__
    for other in _overloads(packet.removesuffix("_") if is_in_place(op) else packet):
        if not other._schema.is_mutable and _inputs(other) == _inputs(op):
            return other
    return None


def derived_forms(op: Any) -> list[Any]:
    """The in-place and `out=` forms of a functional operator."""
    packet = op.overloadpacket.__name__
    candidates = [*_overloads(packet), *_overloads(packet + "_"), *filter(None, map(overload, _IRREGULAR))]
    derived = (other for other in dict.fromkeys(candidates) if is_out(other) or is_in_place(other))
    return [other for other in derived if functional_form(other) is op]


def _overloads(name: str) -> Iterator[Any]:
    packet = getattr(torch.ops.aten, name, None)
    for variant in packet.overloads() if packet else ():
        op = getattr(packet, variant)
        if torch._C._dispatch_has_kernel(op.name()):  # the others exist only in TorchScript
            yield op


def _inputs(op: Any) -> list[tuple[str, str]]:
    formals = op._schema.arguments
    options = TENSOR_OPTIONS if any(formal.name == "layout" for formal in formals) else ()
    return [(formal.name, str(formal.type)) for formal in formals if not formal.is_out and formal.name not in options]
