"""Batch, layer, RMS and group normalization, as rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.cores.rows.problem import COUNT, Fold, Rows, RowView, finished, of_part
from primlib.cl.plan import Tensor, in_scratch
from primlib.expr import Expr, equal, lift, maximum, not_equal, sqrt, variable, where
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.axis import with_size
from primlib.primitives.norm import STATISTICS, GroupNorm, Norm, NormBackward, NormForward

_SRC, _DIFF_DST = variable("src"), variable("diff_dst")


def norm_forward(op: NormForward, attr: Attr, descs: Descs) -> list[Rows]:
    folds, statistics = ([], {name: variable(name) for name in STATISTICS}) if op.global_stats else _moments(op)
    result = _centred(op, statistics["mean"]) * _scaled(descs, _inverse_deviation(op, statistics["variance"]))
    for name in ("shift", "src_1"):
        result = result + variable(name) if name in descs else result
    outputs, operands = finished(op, attr, descs, where(result < 0, 0, result) if op.is_rectified else result)
    outputs |= {"workspace": where(result <= 0, 0, 1)} if "workspace" in descs else {}
    saved = {name: formula for name, formula in statistics.items() if name in descs and folds}
    return [Rows.of(descs, op.rows, folds, saved, outputs, [*_views(op, descs), *operands])]


def norm_backward(op: NormBackward, attr: Attr, descs: Descs) -> list[Rows]:
    gradients = _Gradients(op, descs)
    if op.rows == gradients.channels:
        return gradients.by_channel()
    has_images = isinstance(op, GroupNorm) and op.src.size
    return gradients.by_image() if has_images and gradients.weights else gradients.apart()


@dataclass(frozen=True)
class _Gradients:
    """All of them come from two sums: `total`, of diff_dst, and `moment`, of diff_dst times the centred src.

    The weights need those over a channel, and diff_src needs them over a row, with diff_dst times the scale.
    """

    op: NormBackward
    descs: Descs

    @property
    def channels(self) -> tuple[int, ...]:
        return with_size([1] * self.op.src.ndim, self.op.channel_axis, self.op.src.dims[self.op.channel_axis])

    @property
    def weights(self) -> list[str]:
        return [name for name in ("diff_scale", "diff_shift") if name in self.descs]

    @property
    def incoming(self) -> Expr:
        return where(not_equal(variable("workspace"), 0), _DIFF_DST, 0) if self.op.is_rectified else _DIFF_DST

    @property
    def centred(self) -> Expr:
        return _centred(self.op, variable("mean"))

    @property
    def inverse(self) -> Expr:
        return _inverse_deviation(self.op, variable("variance"))

    def by_channel(self) -> list[Rows]:
        """A row is a channel, so one pass serves all."""
        total, moment = self._sums(self.incoming)
        inner = self._through_statistics(self.incoming, total.value / COUNT, moment.value / COUNT)
        outputs = {"diff_src": inner * _scaled(self.descs, self.inverse), "diff_src_1": self.incoming}
        outputs = {name: formula for name, formula in outputs.items() if name in self.descs}
        sums = {"diff_scale": where(equal(COUNT, 0), 0, moment.value * self.inverse), "diff_shift": total.value}
        saved = {name: sums[name] for name in self.weights}
        return [Rows.of(self.descs, self.op.rows, [total, moment], saved, outputs, _views(self.op, self.descs))]

    def apart(self) -> list[Rows]:
        """With sums of their own for the weights."""
        scaled, views = _scaled(self.descs, self.incoming), _views(self.op, self.descs)
        total, moment = self._sums(scaled)
        inner = self._through_statistics(scaled, total.value / COUNT, moment.value / COUNT)
        data = Rows.of(self.descs, self.op.rows, [total, moment], {}, {"diff_src": inner * self.inverse}, views)
        weights = self._weights(self.descs, self.incoming, self.incoming * self.centred, views)
        return [replace(data, crosswise=weights if self.weights else None)]

    def by_image(self) -> list[Rows]:
        """The sums of each image's channels are small tensors, from which those of channels and of groups follow."""
        op, small = self.op, (*self.op.src.dims[:2], *self.op.rows[2:])
        shapes = {"totals": small[:2], "moments": small[:2], "mean_total": op.rows[:2], "mean_moment": op.rows[:2]}
        held = in_scratch(shapes, "f64" if "f64" in op.features() else "f32")
        views = [*_views(op, self.descs), *(_spread(op, tensor, (0, 1)) for tensor in held.values())]
        sums = self._sums(self.incoming)
        images = Rows.of(self.descs, small, sums, {f"{fold.name}s": fold.value for fold in sums}, views=views)
        descs, count = {"totals": MemoryDesc(small), **self.descs}, math.prod(op.extents)
        weights = self._weights(descs, variable("totals"), variable("moments"), views)
        folds = [replace(fold, term=_scaled(descs, variable(f"{fold.name}s"))) for fold in sums]
        means = Rows.of(descs, op.rows, folds, {f"mean_{fold.name}": fold.value / count for fold in folds}, views=views)
        inner = self._through_statistics(_scaled(descs, self.incoming), variable("mean_total"), variable("mean_moment"))
        return [images, weights, means, Rows.of(self.descs, small, [], {}, {"diff_src": inner * self.inverse}, views)]

    def _sums(self, gradient: Expr) -> tuple[Fold, Fold]:
        return Fold("total", "sum", gradient), Fold("moment", "sum", gradient * self.centred)

    def _through_statistics(self, gradient: Expr, mean_total: Expr, mean_moment: Expr) -> Expr:
        if self.op.global_stats:
            return gradient
        gradient = gradient - mean_total if self.op.is_centred else gradient
        return gradient - self.centred * (mean_moment * self.inverse * self.inverse)

    def _weights(self, descs: Descs, total: Expr, moment: Expr, views: list[RowView]) -> Rows:
        folds = {
            "diff_scale": Fold("for_scale", "sum", moment * self.inverse),
            "diff_shift": Fold("for_shift", "sum", total),
        }
        saved = {name: folds[name].value for name in self.weights}
        return Rows.of(descs, self.channels, list(folds.values()), saved, views=views)


def _moments(op: Norm) -> tuple[list[Fold], dict[str, Expr]]:
    """The variance is taken around the mean. That of a split row adds the spread of its parts' means."""
    count = maximum(COUNT, 1)
    if not op.is_centred:
        squares = Fold("squares", "sum", _SRC * _SRC)
        return [squares], {"mean": lift(0), "variance": squares.value / count}
    total = Fold("total", "sum", _SRC)
    mean = total.value / count
    apart = of_part(total.value) / of_part(COUNT) - mean
    regrouped = of_part(variable("squares")) + of_part(COUNT) * apart * apart
    squares = Fold("squares", "sum", (_SRC - mean) * (_SRC - mean), regrouped)
    return [total, squares], {"mean": mean, "variance": squares.value / count}


def _centred(op: Norm, mean: Expr) -> Expr:
    return _SRC - mean if op.is_centred else _SRC


def _inverse_deviation(op: Norm, variance: Expr) -> Expr:
    return 1 / sqrt(variance + op.epsilon)


def _scaled(descs: Descs, value: Expr) -> Expr:
    return value * variable("scale") if "scale" in descs else value


def _views(op: Norm, descs: Descs) -> list[RowView]:
    axes = dict.fromkeys(STATISTICS, tuple(op.statistics_axes) or (0,))
    axes |= dict.fromkeys(("scale", "shift", "diff_scale", "diff_shift"), (op.channel_axis,))
    return [_spread(op, Tensor(name, descs[name]), axes[name]) for name in axes if name in descs]


def _spread(op: Norm, tensor: Tensor, axes: tuple[int, ...]) -> RowView:
    """Evenly over these axes of src."""
    groups = tuple(max(1, op.src.dims[axis] // max(1, size)) for axis, size in zip(axes, tensor.desc.dims))
    return RowView(replace(tensor, groups=groups), axes)
