"""LRN as rules for the stencil core, on both device families."""

from __future__ import annotations

from collections.abc import Sequence

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.scalar_code import FormulaAt, ScalarCode, sum_of
from primlib.cl.cores.stencil.stencil import Stencil, with_flat_images
from primlib.cl.index import Index
from primlib.cl.ops.lrn.formulas import base_of, gradient, normalized, window_gradient
from primlib.cl.plan import Tensor
from primlib.expr import Expr
from primlib.op import Descs
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward


def lrn_stencil(op: Lrn, descs: Descs) -> Stencil:
    """The stencil of either direction. A window across the channels does not care how an image is shaped."""
    if op.algorithm == "across_channels":
        descs = with_flat_images(descs)
    outputs = [output.name for output in op.outputs]
    inputs = tuple(Tensor(name, desc) for name, desc in descs.items() if name not in outputs)
    epilogues = tuple(Epilogue(Tensor(name, descs[name], writes=True)) for name in outputs)
    return Stencil(op, _backward if isinstance(op, LrnBackward) else _forward, inputs, epilogues)


def window_taps(op: Lrn) -> int:
    before, after = op.window
    return (before + 1 + after) ** len(op.window_dims)


def _forward(op: LrnForward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    def square_at(place: list[Index]) -> Expr:
        src = code.read("src", place)
        return code.label("square", src * src)

    before, after = op.window
    sum_of_squares = _window_sum(code, square_at, element, op.window_dims, range(-before, after + 1))
    base = code.label("base", base_of(op, sum_of_squares))
    dst = code.label("normalized", normalized(op, code.read("src", element), base))
    return [dst, base] if op.training else [dst]


def _backward(op: LrnBackward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    def inputs_at(place: list[Index]) -> tuple[Expr, Expr, Expr]:
        """src, diff_dst and the base. Outside the tensor the base is 1, so that its power is finite."""
        return code.read("src", place), code.read("diff_dst", place), code.read("workspace", place, fill=1.0)

    def window_gradient_at(place: list[Index]) -> Expr:
        return code.label("window_gradient", window_gradient(op, *inputs_at(place)))

    before, after = op.window
    mirrored_window = range(-after, before + 1)  # the neighbours whose windows hold the element
    from_windows = _window_sum(code, window_gradient_at, element, op.window_dims, mirrored_window)
    return [code.label("gradient", gradient(op, *inputs_at(element), from_windows))]


def _window_sum(code: ScalarCode, term_at: FormulaAt, centre: list[Index], dims: Sequence[int], window: range) -> Expr:
    """The sum of a term over a window along each of `dims`. Neighbours share the sums along the inner dims."""
    if not dims:
        return term_at(centre)

    def inner_sum_at(place: list[Index]) -> Expr:
        return _window_sum(code, term_at, place, dims[:-1], window)

    return sum_of(code.shifted(inner_sum_at, centre, dims[-1], distance) for distance in window)
