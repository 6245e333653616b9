"""Where a kernel finds scales and zero points, and whether they can wait until a sum is finished."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.quant import arrangement


def spread_tensor(descs: Descs, attr: Attr, argument: str) -> Tensor:
    """The scales or zero points in `argument`, addressed by the coordinates of the tensor that they belong to."""
    name, quant = attr.quants[argument]
    dims = descs[name].dims
    return Tensor(argument, arrangement(quant, dims), groups=quant.group_sizes(len(dims)) if quant.groups else ())


def late_scales(op: Op, descs: Descs, attr: Attr, name: str) -> Tensor | None:
    """The scales of a factor, addressed by the output's coordinates, if they are the same for all terms of a sum."""
    dims = op.output_scale_dims(name, attr.scales[name].spread(op.descs[name].dims))
    return Tensor(f"{name}_scales", MemoryDesc(dims, descs[f"{name}_scales"].dtype)) if dims else None


@dataclass(frozen=True)
class Dequantization:
    """What must be applied to a factor's elements before they are multiplied. Both take the factor's coordinates."""

    zero_points: Tensor | None = None
    scales: Tensor | None = None

    @staticmethod
    def of(op: Op, descs: Descs, attr: Attr, name: str) -> Dequantization:
        is_early = name in attr.scales and not late_scales(op, descs, attr, name)
        return Dequantization(
            spread_tensor(descs, attr, f"{name}_zero_points") if name in attr.zero_points else None,
            spread_tensor(descs, attr, f"{name}_scales") if is_early else None,
        )

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in (self.zero_points, self.scales) if tensor)
