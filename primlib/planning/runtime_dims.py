"""Problems with dims of None. Planners see them with sizes filled in, and `op.runtime` says which those are."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from primlib.attr import Attr
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc, RuntimeDesc
from primlib.op import Descs, Op

TYPICAL_SIZE, TYPICAL_BATCH = 128, 2


def is_open(op: Op) -> bool:
    return any(isinstance(desc, RuntimeDesc) for desc in op.descs.values())


def typical(op: Op, attr: Attr) -> tuple[Op, Attr]:
    """The problem at a typical size, which chooses the implementation and the layouts."""
    if not is_open(op):
        return op, attr

    def fill(name: str, desc: RuntimeDesc) -> MemoryDesc:
        return desc.at([TYPICAL_BATCH] * (desc.ndim - 2) + [TYPICAL_SIZE] * min(2, desc.ndim))

    op, attr = _with_layouts(op, attr)
    return op._with(_filled(op.descs, fill)).with_runtime(_open_dims(op)), attr.with_operands(
        _filled(attr.operands, fill)
    )


def declared(op: Op, attr: Attr, planned: Descs) -> Descs:
    """The descriptors of the typical problem's plan, with None back in its places."""
    op, attr = _with_layouts(op, attr)
    given = op.descs | attr.arguments(op.descs)
    return {name: given[name] if isinstance(given[name], RuntimeDesc) else desc for name, desc in planned.items()}


def actual(op: Op, attr: Attr, descs: Descs, passed: Descs) -> tuple[Op, Attr]:
    """The problem at the size of the memories that were `passed` for `descs`, validated again."""

    def fill(name: str, desc: RuntimeDesc) -> MemoryDesc:
        if passed[name].ndim != desc.ndim:
            raise InvalidArgument(f"{name} is {passed[name]}; the primitive needs {desc}, as in pd.descs[{name!r}]")
        return desc.at(passed[name].dims)

    op, attr = _with_layouts(op.with_descs(descs), attr)
    sized = replace(op, **_filled(op.descs, fill))
    return sized.with_runtime(_open_dims(op)), attr.with_operands(_filled(attr.operands, fill))


def _with_layouts(op: Op, attr: Attr) -> tuple[Op, Attr]:
    """Where a tensor with dims of None has layout "any", it becomes row-major."""

    def plain(name: str, desc: RuntimeDesc) -> MemoryDesc:
        return MemoryDesc(desc.dims, desc.dtype) if desc.is_any else desc

    return op.with_descs(_filled(op.descs, plain)), attr.with_operands(_filled(attr.operands, plain))


def _open_dims(op: Op) -> Mapping[str, Sequence[int]]:
    return {name: [dim for dim, size in enumerate(desc.dims) if size is None] for name, desc in op.descs.items()}


def _filled(descs: Descs, fill: Callable[[str, RuntimeDesc], MemoryDesc]) -> dict[str, Any]:
    return {name: fill(name, desc) if isinstance(desc, RuntimeDesc) else desc for name, desc in descs.items()}
