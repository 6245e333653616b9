"""Straight-line code for a box: the fewest loads that cover the elements it reads, then each operation once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from primlib.cl.codegen import printer
from primlib.cl.cores.stencil.box import inside
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.index import Bound, Index, condition, lanes
from primlib.cl.plan import Tensor
from primlib.dtypes import DTYPES, convert
from primlib.expr import Expr, Value, lift, variable

Term = Callable[[list[Index]], Expr]  # a value at some coordinates


class Load(NamedTuple):
    name: str
    tensor: Tensor
    offset: Index
    width: int
    bounds: tuple[Bound, ...]
    fill: str  # as stored
    elements: dict[str, int]  # the variable that each used lane becomes


@dataclass(frozen=True)
class _Vector:
    """An aligned stretch of memory whose elements are in or out of bounds together."""

    tensor: Tensor
    start: Index
    bounds: tuple[Bound, ...]
    fill: float


class ScalarCode:
    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._tensors = {tensor.name: tensor for tensor in tensors}
        self._vectors: dict[_Vector, dict[int, str]] = {}
        self._count = 0
        self._names: dict[Expr, str] = {}
        self._declared: dict[str, str] = {}
        self.statements: list[str] = []

    def read(self, name: str, coordinates: Sequence[Index], fill: float = 0.0, bounds: Sequence[Bound] = ()) -> Expr:
        """An element of a tensor, or `fill` outside it. Weights, whose first dim is no batch, bring their `bounds`."""
        tensor = self._tensors[name]
        bounds = bounds or inside(tensor.desc, coordinates)
        if condition(bounds) == "false":
            return lift(fill)
        offset, widest = tensor.at(coordinates), VECTOR_BYTES // DTYPES[tensor.desc.dtype].size
        lane = offset.constant % math.gcd(widest, tensor.desc.span, *(factor for _, factor in offset.terms))
        vector = _Vector(tensor, offset - lane, tuple(bound for bound in bounds if condition([bound])), fill)
        self._count += 1
        return variable(self._vectors.setdefault(vector, {}).setdefault(lane, f"{name}_{self._count}"))

    def when(self, bounds: Iterable[Bound], value: Value, otherwise: Value) -> Expr:
        test = condition(bounds)
        if test in ("", "false"):
            return lift(otherwise if test else value)
        return Expr("where", (variable(self._declare("int", test)), lift(value), lift(otherwise)))

    def as_float(self, number: Index) -> Expr:
        return variable(self._declare("float", str(number))) if number.terms else lift(number.constant)

    def beside(self, term: Term, centre: list[Index], dim: int, step: int) -> Expr:
        """The term `step` places along a dim."""
        return term([*centre[:dim], centre[dim] + step, *centre[dim + 1 :]])

    def larger(self, best: Expr, value: Expr) -> Expr:
        """`best` if `value` is NaN."""
        return self.call("fmax", best, value)

    def rules_out_nan(self, values: Sequence[Expr]) -> bool:
        """Whether a rule may take it that none of the values is NaN, because other code runs if one is."""
        return False

    def count(self, tests: Iterable[Expr]) -> Expr:
        """How many hold."""
        return sum(tests, lift(0))

    def call(self, function: str, *args: Expr) -> Expr:
        """One of OpenCL's built-in functions that formulas lack."""
        return variable(self._declare("float", f"{function}({', '.join(map(self.name, args))})"))

    def name(self, formula: Expr) -> str:
        """The C that stands for a formula, after the statements that compute it."""
        for node in formula.nodes():
            if not node.args:
                self._names[node] = self._leaf(node)
            elif node not in self._names:
                text = printer.operation(node.op, [self._names[arg] for arg in node.args])
                self._names[node] = self._declare("int" if node.op in printer.TESTS else "float", text)
        return self._names[formula]

    def loads(self) -> Iterator[Load]:
        """Each vector, narrowed to the aligned part that holds the lanes in use."""
        for number, (vector, used) in enumerate(self._vectors.items()):
            width = 1 << (min(used) ^ max(used)).bit_length()
            first, fill = min(used) // width * width, _stored(vector.fill, vector.tensor.desc.dtype)
            elements = {name: lane - first for lane, name in used.items()}
            offset = vector.start + first + lanes(width)
            yield Load(f"load{number}", vector.tensor, offset, width, vector.bounds, fill, elements)

    def _leaf(self, node: Expr) -> str:
        return node.text if node.op == "variable" else printer.literal(node.number)

    def _declare(self, kind: str, text: str) -> str:
        if text not in self._declared:
            self._declared[text] = name = f"t{len(self._declared)}"
            self.statements.append(f"const {kind} {name} = {text};")
        return self._declared[text]


def _stored(value: float, dtype: str) -> str:
    if not value:
        return "0"
    return printer.literal(value) if dtype == "f32" else hex(convert(np.array([value]), dtype).view(np.uint16)[0])
