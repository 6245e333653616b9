"""Batch, layer, RMS and group normalization, as row problems. A row is the elements that share a mean and variance."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.cores.rows.planner import implementations
from primlib.cl.cores.rows.problem import ROW_LENGTH, Fold, RowProblem, RowView, of_part, with_epilogue
from primlib.cl.plan import Tensor, in_scratch
from primlib.expr import Expr, equal, lift, maximum, not_equal, sqrt, variable, where
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.axis import with_size
from primlib.primitives.norm import (
    STATISTICS,
    BatchNormBackward,
    BatchNormForward,
    GroupNorm,
    GroupNormBackward,
    GroupNormForward,
    LayerNormBackward,
    LayerNormForward,
    Norm,
    NormBackward,
    NormForward,
)

SMALLEST_PLANE = 16  # elements; the statistics of smaller planes would take nearly as much memory as src

_SRC = variable("src")


def norm_forward(op: NormForward, attr: Attr, descs: Descs) -> list[RowProblem]:
    if isinstance(op, GroupNorm) and _straddles_blocks(op, descs["src"]):
        return _forward_by_planes(op, attr, descs)
    if op.global_stats:
        return [_normalization(op, attr, descs, op.rows, _given_statistics())]
    folds, statistics = _statistics(op)
    per_row = {name: formula for name, formula in statistics.items() if name in descs}
    return [_normalization(op, attr, descs, op.rows, statistics, folds, per_row)]


def _straddles_blocks(op: GroupNorm, src: MemoryDesc) -> bool:
    """Whether a group and a block of channels can share some channels but not all, in an image worth several passes."""
    if op.has_varying_dims:  # each of the passes would need several sources
        return False
    if math.prod(src.dims[2:]) < SMALLEST_PLANE or not src.size or not op.is_centred:
        return False
    group, block = src.dims[1] // op.groups, src.block_size(1)
    return bool(group % block and block % group)


def _forward_by_planes(op: NormForward, attr: Attr, descs: Descs) -> list[RowProblem]:
    """Group normalization as problems whose rows are planes, which are one channel of one image and fit any blocks.

    A group's variance is the mean of its planes' variances, plus the variance of their means.
    """
    plane_counts = (*op.src.dims[:2], *op.rows[2:])
    if op.global_stats:
        return [_normalization(op, attr, descs, plane_counts, _given_statistics())]
    shapes = dict.fromkeys(("plane_mean", "plane_variance"), op.src.dims[:2])
    shapes |= dict.fromkeys(("group_mean", "group_variance"), op.rows[:2])
    scratch = in_scratch(shapes, "f64" if "f64" in op.features() else "f32")
    scratch_views = [_view_along(op, tensor, (0, 1)) for tensor in scratch.values()]
    views = _views(op, descs) + scratch_views

    folds, of_plane = _statistics(op)
    per_plane = {f"plane_{name}": formula for name, formula in of_plane.items()}
    planes = RowProblem.of(descs, plane_counts, folds, per_row=per_plane, views=views)

    folds, of_group = _statistics(op, variable("plane_mean"))
    within_planes = Fold("within_planes", "sum", variable("plane_variance"))
    of_group["variance"] += within_planes.result / ROW_LENGTH
    per_group = {f"group_{name}": formula for name, formula in of_group.items()}
    per_group |= {name: formula for name, formula in of_group.items() if name in descs}
    small_descs = {"plane_mean": MemoryDesc(plane_counts), **descs}  # the first is what rows divide
    groups = RowProblem.of(small_descs, op.rows, [*folds, within_planes], per_row=per_group, views=views)

    statistics = {name: variable(f"group_{name}") for name in STATISTICS}
    return [planes, groups, _normalization(op, attr, descs, plane_counts, statistics, scratch_views=scratch_views)]


def _given_statistics() -> dict[str, Expr]:
    return {name: variable(name) for name in STATISTICS}


def _normalization(
    op: NormForward,
    attr: Attr,
    descs: Descs,
    counts: Sequence[int],
    statistics: Mapping[str, Expr],
    folds: Sequence[Fold] = (),
    per_row: Mapping[str, Expr] | None = None,
    scratch_views: Sequence[RowView] = (),
) -> RowProblem:
    """The problem that writes dst, given the formulas of the mean and the variance."""
    inverse_deviation = _inverse_deviation(op, statistics["variance"])
    gain = _times_scale(descs, inverse_deviation)
    result = _centred(op, statistics["mean"]) * gain
    for addend in ("shift", "src_1"):
        if addend in descs:
            result += variable(addend)
    dst, operands = with_epilogue(op, attr, descs, where(result < 0, 0, result) if op.is_rectified else result)
    per_element = {"dst": dst}
    if "workspace" in descs:
        per_element["workspace"] = where(result <= 0, 0, 1)

    views = [*_views(op, descs), *scratch_views, *operands]
    labels = {"centre": statistics["mean"], "gain": gain, "inverse_deviation": inverse_deviation}
    return RowProblem.of(descs, counts, folds, per_row=per_row, per_element=per_element, views=views, labels=labels)


def norm_backward(op: NormBackward, attr: Attr, descs: Descs) -> list[RowProblem]:
    gradients = _NormGradients(op, descs)
    if op.rows == gradients.channel_counts:
        return gradients.where_rows_are_channels()
    if isinstance(op, GroupNorm) and op.src.size and gradients.weight_outputs:
        return gradients.through_plane_sums()
    return gradients.with_column_sums()


@dataclass(frozen=True)
class _NormGradients:
    """Three ways to arrange the gradients of a norm.

    All the gradients come from two sums: the `total` of diff_dst, and its `moment`, which is the sum of diff_dst times
    the centred src. The gradients of the shift and the scale need these over each channel. That of src needs them over
    each row, with diff_dst multiplied by the scale.
    """

    op: NormBackward
    descs: Descs

    @property
    def channel_counts(self) -> tuple[int, ...]:
        """The `counts` of a problem whose rows are the channels."""
        axis = self.op.channel_axis
        return with_size([1] * self.op.src.ndim, axis, self.op.src.dims[axis])

    @property
    def weight_outputs(self) -> list[str]:
        return [name for name in ("diff_scale", "diff_shift") if name in self.descs]

    @property
    def gradient(self) -> Expr:
        """The gradient that reaches the normalization: diff_dst, after it has gone back through the ReLU."""
        diff_dst = variable("diff_dst")
        return where(not_equal(variable("workspace"), 0), diff_dst, 0) if self.op.is_rectified else diff_dst

    @property
    def centred(self) -> Expr:
        return _centred(self.op, variable("mean"))

    @property
    def inverse_deviation(self) -> Expr:
        return _inverse_deviation(self.op, variable("variance"))

    def where_rows_are_channels(self) -> list[RowProblem]:
        """One problem, as for batch normalization. The scale is constant in a row, so the same sums serve all."""
        total, moment = self._sums(self.gradient)
        gain = _times_scale(self.descs, self.inverse_deviation)
        corrected, labels = self._corrected(self.gradient, total.result / ROW_LENGTH, moment.result / ROW_LENGTH)
        per_element = {"diff_src": corrected * gain}
        if "diff_src_1" in self.descs:
            per_element["diff_src_1"] = self.gradient
        weight_gradients = {
            "diff_scale": where(equal(ROW_LENGTH, 0), 0, moment.result * self.inverse_deviation),
            "diff_shift": total.result,
        }
        problem = RowProblem.of(
            self.descs,
            self.op.rows,
            [total, moment],
            per_row={name: weight_gradients[name] for name in self.weight_outputs},
            per_element=per_element,
            views=_views(self.op, self.descs),
            labels={"gain": gain, **labels},
        )
        return [problem]

    def with_column_sums(self) -> list[RowProblem]:
        """One problem for diff_src, as for layer normalization, with sums of their own for the weights."""
        views = _views(self.op, self.descs)
        scaled = _times_scale(self.descs, self.gradient)
        total, moment = self._sums(scaled)
        corrected, labels = self._corrected(scaled, total.result / ROW_LENGTH, moment.result / ROW_LENGTH)
        outputs = {"diff_src": corrected * self.inverse_deviation}
        data = RowProblem.of(self.descs, self.op.rows, [total, moment], per_element=outputs, views=views, labels=labels)
        if not self.weight_outputs:
            return [data]
        weights = self._weight_gradients(self.descs, self.gradient, self.gradient * self.centred, views)
        return [replace(data, column_sums=weights)]

    def through_plane_sums(self) -> list[RowProblem]:
        """Four problems for group normalization, of which only the first and the last read the large tensors.

        The first takes the two sums over each plane, which is one channel of one image. The second adds those up over
        the images, for the weights. The third averages them over the planes of each group. The last has a plane for a
        row, so it divides those averages by its row's length to get means, and then computes diff_src.
        """
        op = self.op
        plane_counts = (*op.src.dims[:2], *op.rows[2:])
        shapes = dict.fromkeys(("plane_total", "plane_moment"), op.src.dims[:2])
        shapes |= dict.fromkeys(("group_total", "group_moment"), op.rows[:2])
        scratch = in_scratch(shapes, "f64" if "f64" in op.features() else "f32")
        views = _views(op, self.descs) + [_view_along(op, tensor, (0, 1)) for tensor in scratch.values()]
        plane_total, plane_moment, group_total, group_moment = map(variable, shapes)

        total, moment = self._sums(self.gradient)
        sums = {"plane_total": total.result, "plane_moment": moment.result}
        planes = RowProblem.of(self.descs, plane_counts, [total, moment], per_row=sums, views=views)

        small_descs = {"plane_total": MemoryDesc(plane_counts), **self.descs}  # the first is what rows divide
        weights = self._weight_gradients(small_descs, plane_total, plane_moment, views)

        total = Fold("total", "sum", _times_scale(self.descs, plane_total))
        moment = Fold("moment", "sum", _times_scale(self.descs, plane_moment))
        means = {"group_total": total.result / ROW_LENGTH, "group_moment": moment.result / ROW_LENGTH}
        groups = RowProblem.of(small_descs, op.rows, [total, moment], per_row=means, views=views)

        scaled = _times_scale(self.descs, self.gradient)
        corrected, labels = self._corrected(scaled, group_total / ROW_LENGTH, group_moment / ROW_LENGTH)
        outputs = {"diff_src": corrected * self.inverse_deviation}
        data = RowProblem.of(self.descs, plane_counts, per_element=outputs, views=views, labels=labels)
        return [planes, weights, groups, data]

    def _sums(self, gradient: Expr) -> tuple[Fold, Fold]:
        return Fold("total", "sum", gradient), Fold("moment", "sum", gradient * self.centred)

    def _corrected(self, gradient: Expr, mean_total: Expr, mean_moment: Expr) -> tuple[Expr, dict[str, Expr]]:
        """The gradient less what flows back through the mean and the variance, and labels for its pieces."""
        slope = mean_moment * self.inverse_deviation * self.inverse_deviation
        labels = {"inverse_deviation": self.inverse_deviation, "mean_gradient": mean_total, "slope": slope}
        if self.op.global_stats:
            return gradient, labels
        if self.op.is_centred:
            gradient -= mean_total
        return gradient - self.centred * slope, labels

    def _weight_gradients(self, descs: Descs, total_term: Expr, moment_term: Expr, views: list[RowView]) -> RowProblem:
        """The problem that sums these terms over each channel."""
        folds = {
            "diff_scale": Fold("scale_sum", "sum", moment_term * self.inverse_deviation),
            "diff_shift": Fold("shift_sum", "sum", total_term),
        }
        outputs = {name: folds[name].result for name in self.weight_outputs}
        return RowProblem.of(descs, self.channel_counts, list(folds.values()), per_row=outputs, views=views)


def _statistics(op: Norm, value: Expr = _SRC) -> tuple[list[Fold], dict[str, Expr]]:
    """The folds that a forward norm needs, and the formulas of the mean and the variance of `value`.

    This is the corrected two-pass algorithm. The first pass gives a rough mean, which rounding leaves a few ulps off.
    The second sums the deviations from it and their squares. The mean of the deviations is the rough mean's error.
    Without that correction, a constant row would have equal deviations, and a norm near 1 rather than 0.
    """
    length = maximum(ROW_LENGTH, 1)
    if not op.is_centred:
        squares = Fold("squares", "sum", value * value)
        return [squares], {"mean": lift(0), "variance": squares.result / length}
    total = Fold("total", "sum", value)
    rough_mean = total.result / length
    deviation = value - rough_mean

    # A part's deviations are from the part's own rough mean. From the row's, each is larger by `offset`.
    offset = of_part(total.result) / of_part(ROW_LENGTH) - rough_mean
    own_residual = of_part(variable("residual"))
    part_residual = own_residual + of_part(ROW_LENGTH) * offset
    part_squares = of_part(variable("squares")) + offset * (own_residual + part_residual)
    residual = Fold("residual", "sum", deviation, part_term=part_residual)
    squares = Fold("squares", "sum", deviation * deviation, part_term=part_squares)

    error = residual.result * (1 / length)  # every row shares this division
    correction = where(error * error < math.inf, error, 0)  # an infinite mean or variance must not turn into NaN
    variance = maximum(squares.result / length - correction * correction, 0)
    return [total, residual, squares], {"mean": rough_mean + correction, "variance": variance}


def _centred(op: Norm, mean: Expr) -> Expr:
    return _SRC - mean if op.is_centred else _SRC


def _inverse_deviation(op: Norm, variance: Expr) -> Expr:
    return 1 / sqrt(variance + op.epsilon)


def _times_scale(descs: Descs, value: Expr) -> Expr:
    return value * variable("scale") if "scale" in descs else value


def _views(op: Norm, descs: Descs) -> list[RowView]:
    """The views of the statistics and the weights, which have fewer dims than src."""
    dims = dict.fromkeys(STATISTICS, tuple(op.statistics_axes) or (0,))
    dims |= dict.fromkeys(("scale", "shift", "diff_scale", "diff_shift"), (op.channel_axis,))
    return [_view_along(op, Tensor(name, descs[name]), dims[name]) for name in dims if name in descs]


def _view_along(op: Norm, tensor: Tensor, dims: tuple[int, ...]) -> RowView:
    """The view of a tensor along these dims of src. Where it is shorter, neighbours in src share an element."""
    groups = tuple(max(1, op.src.dims[dim] // max(1, size)) for dim, size in zip(dims, tensor.desc.dims))
    return RowView(replace(tensor, groups=groups), dims)


IMPLEMENTATIONS = {
    BatchNormForward: implementations("bnorm", norm_forward),
    BatchNormBackward: implementations("bnorm", norm_backward),
    LayerNormForward: implementations("lnorm", norm_forward),
    LayerNormBackward: implementations("lnorm", norm_backward),
    GroupNormForward: implementations("gnorm", norm_forward),
    GroupNormBackward: implementations("gnorm", norm_backward),
}
