"""LRN on a GPU, as rules for the stencil kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from primlib.attr import Attr
from primlib.backend import implementation
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Index
from primlib.cl.lrn.formulas import base_of, gradient, normalized, share
from primlib.cl.plan import Plan, Tensor
from primlib.cl.stencil.box import Shape, fitting, window_shapes
from primlib.cl.stencil.kernel import Rule, Stencil, inputs_of, require_stencil, total
from primlib.cl.stencil.registers import Registers
from primlib.cl.walk import VECTOR_BYTES, inner_dim
from primlib.dtypes import DTYPES
from primlib.expr import Expr
from primlib.layout import MemoryDesc
from primlib.planning import resolve_layouts
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward


@implementation("cl:lrn:vector_gpu")
def lrn_forward_gpu(op: LrnForward, attr: Attr, device: Device) -> Iterator[Plan]:
    return _plans(op, attr, device, _forward, ["src"])


@implementation("cl:lrn:vector_gpu")
def lrn_backward_gpu(op: LrnBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    return _plans(op, attr, device, _backward, ["src", "diff_dst", "workspace"])


def _plans(op: Lrn, attr: Attr, device: Device, rule: Rule, inputs: list[str]) -> Iterator[Plan]:
    require_stencil(op, device)
    views = descs = resolve_layouts(op, attr)
    is_across = op.algorithm == "across_channels"
    if is_across and all(desc == MemoryDesc(desc.dims, desc.dtype) for desc in descs.values()):
        dims = (*descs["src"].dims[:2], math.prod(descs["src"].dims[2:]))  # a plane is one row, for longer vectors
        views = {name: MemoryDesc(dims, desc.dtype) for name, desc in descs.items()}
    epilogues = tuple(Epilogue(Tensor(name, desc, writes=True)) for name, desc in views.items() if name not in inputs)
    output = epilogues[0].output.desc
    size = VECTOR_BYTES * DTYPES[output.dtype].size // max(DTYPES[desc.dtype].size for desc in descs.values())
    shapes = _channel_shapes(output, size) if is_across else window_shapes(output)
    for box in fitting(output, shapes, (sum(op.window) + 1) ** len(op.window_dims)):
        yield Plan(descs, (Stencil(op, rule, box, inputs_of(views, *inputs), epilogues).launch(device),), box.label)


def _channel_shapes(desc: MemoryDesc, size: int) -> list[Shape]:
    """Runs along the channels. `size` is the bytes in a vector of `desc` when one of the workspace is full."""
    if inner_dim(desc) == 1:
        runs = [(size, 1, 2), (size, 1, 1), (size, 2, 1), (size, 1, 4), (size, 2, 2), (size, 4, 1)]
    else:
        runs = [(size, channels, 1) for channels in (16, 8, 32, 4)] + [(size, 8, 2), (size // 2, 16, 1)]
    return [(size, [channels, *[1, 1, columns][5 - desc.ndim :]]) for size, channels, columns in runs]


def _forward(op: LrnForward, registers: Registers, element: list[Index]) -> list[Expr]:
    def square(place: list[Index]) -> Expr:
        return registers.read("src", place) * registers.read("src", place)

    base = base_of(op, _window_sum(square, element, op.window_dims, *op.window))
    result = normalized(op, registers.read("src", element), base)
    return [result, base] if op.training else [result]


def _backward(op: LrnBackward, registers: Registers, element: list[Index]) -> list[Expr]:
    def read(place: list[Index]) -> tuple[Expr, Expr, Expr]:
        return registers.read("src", place), registers.read("diff_dst", place), registers.read("workspace", place, 1.0)

    shares = _window_sum(lambda place: share(op, *read(place)), element, op.window_dims, *op.window[::-1])
    return [gradient(op, *read(element), shares)]


def _window_sum(
    term: Callable[[list[Index]], Expr], centre: list[Index], dims: Sequence[int], before: int, after: int
) -> Expr:
    """One dim at a time, so that neighbours share the inner sums."""
    if not dims:
        return term(centre)
    dim = dims[0]
    places = ([*centre[:dim], centre[dim] + step, *centre[dim + 1 :]] for step in range(-before, after + 1))
    return total(_window_sum(term, place, dims[1:], before, after) for place in places)
