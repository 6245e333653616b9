"""Finds a kernel's scales and zero points, and tells whether they can wait until a sum is finished.

A scale that is the same for all terms of a sum is *late*: the epilogue applies it once. A zero point, or a scale that
changes along the sum, must be applied to each element as it is loaded, which is a `Dequantization`.
"""

from __future__ import annotations

from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.quant import arrangement


def spread_tensor(descs: Descs, attr: Attr, argument: str) -> Tensor:
    """The scales or zero points in `argument`, addressed by the coordinates of the tensor that they belong to."""
    owner, quant = attr.quants[argument]
    desc = descs[owner]
    groups = quant.group_sizes(desc.ndim) if quant.groups else ()
    varying = [dim for dim in desc.varying if quant.mask >> dim & 1]
    return Tensor(argument, arrangement(quant, desc.dims).with_varying(varying), groups=groups)


def late_scales(op: Op, descs: Descs, attr: Attr, name: str) -> Tensor | None:
    """The scales of the factor `name`, addressed by the output's coordinates, or None if they change along a sum."""
    dims = op.output_scale_dims(name, attr.scales[name].spread(op.descs[name].dims))
    return Tensor(f"{name}_scales", MemoryDesc(dims, descs[f"{name}_scales"].dtype)) if dims else None


@dataclass(frozen=True)
class Dequantization:
    """The tensors to apply to a factor's elements before they are multiplied. Both take the factor's coordinates."""

    zero_points: Tensor | None = None
    scales: Tensor | None = None

    @staticmethod
    def of(op: Op, descs: Descs, attr: Attr, name: str) -> Dequantization:
        """The dequantization of the factor `name`. It leaves late scales to the epilogue."""
        has_early_scales = name in attr.scales and not late_scales(op, descs, attr, name)
        zero_points = spread_tensor(descs, attr, f"{name}_zero_points") if name in attr.zero_points else None
        scales = spread_tensor(descs, attr, f"{name}_scales") if has_early_scales else None
        return Dequantization(zero_points, scales)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in (self.zero_points, self.scales) if tensor)
