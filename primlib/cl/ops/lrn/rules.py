"""LRN as rules for the stencil kernels of both families."""

from __future__ import annotations

from collections.abc import Sequence

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.kernel import planes_as_rows, total
from primlib.cl.cores.stencil.registers import ScalarCode, Term
from primlib.cl.index import Index
from primlib.cl.ops.lrn.formulas import base_of, gradient, normalized, share
from primlib.cl.plan import Tensor
from primlib.expr import Expr
from primlib.op import Descs
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward


def operands(op: Lrn, descs: Descs) -> tuple[tuple[Tensor, ...], tuple[Epilogue, ...]]:
    """What the op's rule reads, and where its results go."""
    views = planes_as_rows(descs) if op.algorithm == "across_channels" else descs
    outputs = [output.name for output in op.outputs]
    inputs = tuple(Tensor(name, desc) for name, desc in views.items() if name not in outputs)
    return inputs, tuple(Epilogue(Tensor(name, views[name], writes=True)) for name in outputs)


def taps(op: Lrn) -> int:
    return (sum(op.window) + 1) ** len(op.window_dims)


def forward(op: LrnForward, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    def square(place: list[Index]) -> Expr:
        return registers.read("src", place) * registers.read("src", place)

    base = base_of(op, _window_sum(registers, square, element, op.window_dims, *op.window))
    result = normalized(op, registers.read("src", element), base)
    return [result, base] if op.training else [result]


def backward(op: LrnBackward, registers: ScalarCode, element: list[Index]) -> list[Expr]:
    def read(place: list[Index]) -> tuple[Expr, Expr, Expr]:
        return registers.read("src", place), registers.read("diff_dst", place), registers.read("workspace", place, 1.0)

    shares = _window_sum(registers, lambda place: share(op, *read(place)), element, op.window_dims, *op.window[::-1])
    return [gradient(op, *read(element), shares)]


def _window_sum(
    registers: ScalarCode, term: Term, centre: list[Index], dims: Sequence[int], before: int, after: int
) -> Expr:
    """One dim at a time, so that neighbours share the inner sums."""
    if not dims:
        return term(centre)

    def inner(place: list[Index]) -> Expr:
        return _window_sum(registers, term, place, dims[:-1], before, after)

    return total(registers.beside(inner, centre, dims[-1], step) for step in range(-before, after + 1))
