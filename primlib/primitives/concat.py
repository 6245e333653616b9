"""Tensors joined along an axis."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument
from primlib.op import Changes
from primlib.primitives.axis import check_axis, with_size
from primlib.primitives.sources import Variadic


@dataclass(frozen=True)
class Concat(Variadic):
    """dst holds the sources one after another along `axis`. They may be empty, and may differ in type and layout."""

    _: KW_ONLY
    axis: int = 1

    family = "concat"
    takes_s64 = True

    def validate(self) -> Changes:
        self.check_has_sources()
        first = self.srcs[0]
        axis = check_axis(self.axis, first)
        for name, desc in self.sources.items():
            if desc.ndim != first.ndim or with_size(desc.dims, axis, 0) != with_size(first.dims, axis, 0):
                raise InvalidArgument(
                    f"{name} has dims {desc.dims}; it may differ from src_0 {first.dims} only along axis {axis}"
                )
        total = sum(desc.sizes[axis] for desc in self.srcs)
        self.infer("dst", with_size(first.sizes, axis, total), first.dtype)
        return {"axis": axis, "arguments": self.declared_arguments(in_place=False)}

    @property
    def takes_scales(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.sources)
