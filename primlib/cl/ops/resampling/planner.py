"""Describes resampling, forward and backward.

Along an axis with I inputs and O outputs, the centre of output o lies at (o + 1/2) I / O, where input i covers i to
i + 1. Positions are counted in units of 1 / (2 O), which makes that centre the integer (2 o + 1) I, so every device
picks the same inputs.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Part, RemappedTensor, domain_coordinates, remapped
from primlib.cl.device import Device
from primlib.cl.index import Index, var
from primlib.cl.plan import SMALL_INDEX, Tensor
from primlib.expr import Expr, equal, lift, variable, where
from primlib.op import Descs
from primlib.primitives.resampling import Resampling, ResamplingBackward, ResamplingForward


class BlendWeight(NamedTuple):
    """The weight of one side in a linear blend, as a fraction."""

    numerator: Index  # over the domain's coordinates
    denominator: int


class Blend(NamedTuple):
    """What blend.cl.mako computes."""

    formula: Expr  # over the weights and `tap_<i>`, which is the element of the part's inputs[i]
    weights: dict[str, BlendWeight]

    @property
    def arguments(self) -> dict[str, str]:
        """The C variable for each of the formula's variables, which has the same name."""
        return {name: name for name in self.formula.variables()}


class SpreadAxis(NamedTuple):
    """One axis of spread.cl.mako.

    Input i gets the gradient of each output o whose distance from it, (2 o + 1) I - 2 O i, is from `low` up to `high`.
    """

    dim: int
    inputs: int
    outputs: int
    low: int
    high: int
    is_weighted: bool

    @property
    def unit(self) -> int:
        """The distance between two inputs."""
        return 2 * self.outputs


def forward(op: ResamplingForward, attr: Attr, descs: Descs, device: Device) -> Kernels:
    if not op.dst.size:
        return []
    is_blend = op.algorithm == "linear" and op.axes
    return [[_linear(op, attr, descs) if is_blend else _nearest(op, attr, descs)]]


def _nearest(op: ResamplingForward, attr: Attr, descs: Descs) -> Part:
    """A copy of the input that covers each output's centre."""
    place = domain_coordinates(descs["dst"])
    for dim, inputs, outputs in op.axes:
        place[dim] = (2 * place[dim] + 1) * inputs // (2 * outputs)
    copy = Epilogue.of(descs, attr, "dst", variable("src"))
    return Part.of(remapped(copy, src=place), wide=_needs_wide_indices(op))


def _linear(op: ResamplingForward, attr: Attr, descs: Descs) -> Part:
    """A blend of the two inputs whose centres lie around each output's, along each axis: 2, 4 or 8 taps."""
    coordinates = domain_coordinates(descs["dst"])
    choices = [[coordinate] for coordinate in coordinates]
    weights = {}
    for dim, inputs, outputs in op.axes:
        unit = 2 * outputs
        position = (2 * coordinates[dim] + 1) * inputs + outputs  # from the centre of an input numbered -1
        floor = position // unit  # this and `ceiling` lie from 0 to `inputs`
        ceiling = (position - 1) // unit
        # The divisions clamp without a branch: they are 1 only for a tap that is just outside the input.
        low_tap = floor - 1 + (inputs - floor) // inputs
        high_tap = ceiling - ceiling // inputs
        choices[dim] = [low_tap, high_tap]
        weights[f"low_{dim}"] = BlendWeight(unit - position % unit, unit)
        weights[f"high_{dim}"] = BlendWeight(position % unit, unit)

    src = Tensor("src", descs["src"])
    taps = tuple(RemappedTensor.of(src, place) for place in itertools.product(*choices))
    blend = Blend(_blend_formula(op, len(taps)), weights)
    return _part(op, Epilogue.of(descs, attr), "ops/resampling/blend.cl.mako", taps, blend)


def _blend_formula(op: Resampling, taps: int) -> Expr:
    """Blends the taps in pairs, the last axis first. A tap of weight 0 is skipped, since it might be infinite."""
    values = [variable(f"tap_{number}") for number in range(taps)]
    for dim, _, _ in reversed(op.axes):
        low = variable(f"low_{dim}")
        high = variable(f"high_{dim}")
        values = [where(equal(high, 0), a, a * low + b * high) for a, b in zip(values[::2], values[1::2])]
    return values[0]


def backward(op: ResamplingBackward, attr: Attr, descs: Descs, device: Device) -> Kernels:
    """Each input sums the gradients of the outputs that read it. The template's counters `o<dim>` run over those."""
    if not op.diff_dst.size:
        return [[Part.of(Epilogue.of(descs, attr, "diff_src", lift(0)))]]
    place = domain_coordinates(descs["diff_src"])
    axes = []
    for dim, inputs, outputs in op.axes:
        place[dim] = var(f"o{dim}", outputs)
        if op.algorithm == "nearest":
            axes.append(SpreadAxis(dim, inputs, outputs, low=0, high=2 * outputs, is_weighted=False))
        else:
            axes.append(SpreadAxis(dim, inputs, outputs, low=1 - outputs, high=3 * outputs, is_weighted=True))
    diff_dst = RemappedTensor.of(Tensor("diff_dst", descs["diff_dst"]), place)
    epilogue = Epilogue.of(descs, attr, "diff_src")
    return [[_part(op, epilogue, "ops/resampling/spread.cl.mako", (diff_dst,), tuple(axes))]]


def _part(op: Resampling, epilogue: Epilogue, template: str, inputs: tuple[Tensor, ...], template_args: object) -> Part:
    """A part with a template, which computes one position along each resampled axis for a whole vector."""
    return Part.of(
        epilogue,
        template=template,
        inputs=inputs,
        template_args=template_args,
        uniform_dims=tuple(dim for dim, _, _ in op.axes),
        wide=_needs_wide_indices(op),
    )


def _needs_wide_indices(op: Resampling) -> bool:
    """Whether positions outgrow 32 bits."""
    return any(2 * (inputs + 2) * (outputs + 1) >= SMALL_INDEX for _, inputs, outputs in op.axes)
