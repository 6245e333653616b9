"""Resampling. Positions are integers in units of 1 / (2 O), so that every device picks the same inputs."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.elementwise.part import Kernels, Moved, Part, axes
from primlib.cl.device import Device
from primlib.cl.index import Index, var
from primlib.cl.ops.movement import moved
from primlib.cl.plan import SMALL_INDEX, Tensor
from primlib.expr import Expr, equal, lift, variable, where
from primlib.op import Descs
from primlib.primitives.resampling import Resampling, ResamplingBackward, ResamplingForward


class Blend(NamedTuple):
    formula: Expr  # over `tap_<i>`, which reads the part's inputs[i], and the shares
    shares: dict[str, tuple[Index, int]]  # each a numerator over `axes`, and a denominator


class Reach(NamedTuple):
    """Input i gets the gradient of each output o with (2 o + 1) * inputs - 2 * outputs * i from `low` up to `high`."""

    dim: int
    inputs: int
    outputs: int
    low: int
    high: int
    blends: bool


def forward(op: ResamplingForward, attr: Attr, descs: Descs, device: Device) -> Kernels:
    if not op.dst.size:
        return []
    x = axes(descs["dst"])
    shares: dict[str, tuple[Index, int]] = {}
    places = [[axis] for axis in x]
    for dim, inputs, outputs in op.axes:
        centre, unit = (2 * x[dim] + 1) * inputs, 2 * outputs
        if op.algorithm == "nearest":
            places[dim] = [centre // unit]
        else:
            after, ceiling = (centre + outputs) // unit, (centre + outputs - 1) // unit  # both from 0 to `inputs`
            places[dim] = [after - 1 + (inputs - after) // inputs, ceiling - ceiling // inputs]
            rest = (centre + outputs) % unit
            shares |= {f"low_{dim}": (unit - rest, unit), f"high_{dim}": (rest, unit)}
    if not shares:
        epilogue = moved(Epilogue.of(descs, attr, "dst", variable("src")), src=[place for (place,) in places])
        return [[Part.of(epilogue, wide=_is_wide(op))]]
    taps = tuple(Moved.of(Tensor("src", descs["src"]), place) for place in itertools.product(*places))
    values = [variable(f"tap_{i}") for i in range(len(taps))]
    for dim, _, _ in reversed(op.axes):
        low, high = variable(f"low_{dim}"), variable(f"high_{dim}")
        values = [where(equal(high, 0), a, a * low + b * high) for a, b in zip(values[::2], values[1::2])]
    return _kernel(op, Epilogue.of(descs, attr), "blend", taps, Blend(values[0], shares))


def backward(op: ResamplingBackward, attr: Attr, descs: Descs, device: Device) -> Kernels:
    if not op.diff_dst.size:
        return [[Part.of(Epilogue.of(descs, attr, "diff_src", lift(0)))]]
    place, reaches = axes(descs["diff_src"]), []
    for dim, inputs, outputs in op.axes:
        place[dim] = var(f"o{dim}", outputs)
        low, high = (0, 2 * outputs) if op.algorithm == "nearest" else (1 - outputs, 3 * outputs)
        reaches.append(Reach(dim, inputs, outputs, low, high, op.algorithm == "linear"))
    gradient = Moved.of(Tensor("diff_dst", descs["diff_dst"]), place)
    return _kernel(op, Epilogue.of(descs, attr, "diff_src"), "spread", (gradient,), tuple(reaches))


def _kernel(op: Resampling, epilogue: Epilogue, name: str, inputs: tuple[Tensor, ...], details: object) -> Kernels:
    template, uniform = f"ops/resampling/{name}.cl.mako", tuple(dim for dim, _, _ in op.axes)
    return [[Part.of(epilogue, template=template, inputs=inputs, details=details, uniform=uniform, wide=_is_wide(op))]]


def _is_wide(op: Resampling) -> bool:
    """Whether positions outgrow 32 bits."""
    return any(2 * (inputs + 2) * (outputs + 1) >= SMALL_INDEX for _, inputs, outputs in op.axes)
