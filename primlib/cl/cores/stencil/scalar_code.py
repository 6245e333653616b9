"""Straight-line code for a tile: the fewest loads that cover what it reads, and then each distinct operation once."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from primlib.cl.codegen import printer
from primlib.cl.cores.stencil.tile import element_bounds, place_name
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.index import Bound, Index, condition, lanes, var
from primlib.cl.plan import Tensor, known_factor
from primlib.dtypes import DTYPES, convert
from primlib.expr import Expr, Value, lift, variable
from primlib.layout import MemoryDesc

FormulaAt = Callable[[list[Index]], Expr]  # gives a formula for the element at some coordinates

# Mesa turns a run of loads under tests into nested branches, and llvmpipe ignores the tests past a depth of 80.
MOST_BRANCHES = 64

# What the source calls the result of an operation, unless the rule labels it. Others are named after their function.
_RESULT_NAMES = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "div": "quotient",
    "where": "choice",
    "lt": "is_less",
    "le": "is_at_most",
    "eq": "is_equal",
    "ne": "differs",
    "and": "both",
    "or": "either",
}


class VectorLoad(NamedTuple):
    """One load from memory, and the variables that its lanes become."""

    name: str
    tensor: Tensor
    offset: Index
    width: int
    bounds: tuple[Bound, ...]
    fill: str  # what it gives out of bounds, as C of the type that the tensor stores
    elements: dict[str, int]  # the lane of each variable

    @property
    def floats(self) -> str:
        """The name of the vector once it is converted to floats."""
        return self.name if self.tensor.desc.dtype == "f32" else f"{self.name}_floats"

    @property
    def clamped_offset(self) -> Index:
        """The offset in terms of the template's variable `<name>_vector`, which is 0 out of bounds."""
        return var(f"{self.name}_vector") * self.width + lanes(self.width)


@dataclass(frozen=True)
class _AlignedVector:
    """An aligned stretch of memory whose elements are in or out of bounds together."""

    tensor: Tensor
    start: Index
    bounds: tuple[Bound, ...]
    fill: float


class ScalarCode:
    """Collects the code of one tile while a rule runs for each of its elements.

    A rule builds formulas from what `read` and the other public methods give it. `emit` turns a formula into C
    statements, one for each operation, and reuses whatever another element has already computed.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.statements: list[str] = []
        self._tensors = {tensor.name: tensor for tensor in tensors}
        self._elements: dict[_AlignedVector, dict[int, str]] = {}  # the variable of each lane that has been read
        self._labels: dict[Expr, str] = {}
        self._emitted: dict[Expr, str] = {}  # the C that stands for each formula
        self._declared: dict[str, str] = {}  # the variable that holds each C expression
        self._uses_of_name: Counter[str] = Counter()

    # What rules call.

    def read(self, name: str, coordinates: Sequence[Index], fill: float = 0.0) -> Expr:
        """An element of an image tensor, or `fill` if the coordinates lie outside it."""
        bounds = element_bounds(self._tensors[name], coordinates)
        return self.read_within(name, coordinates, bounds, place_name(coordinates), fill)

    def read_within(
        self, name: str, coordinates: Sequence[Index], bounds: Sequence[Bound], place: str, fill: float = 0.0
    ) -> Expr:
        """An element of any tensor, or `fill` where `bounds` fail. The source calls it `<name>_<place>`."""
        if condition(bounds) == "false":
            return lift(fill)
        tensor = self._tensors[name]
        offset = tensor.at(coordinates)
        widest = VECTOR_BYTES // DTYPES[tensor.desc.dtype].size
        alignment = math.gcd(widest, _factor_of_span(tensor.desc), *(factor for _, factor in offset.terms))
        lane = offset.constant % alignment
        needed_bounds = tuple(bound for bound in bounds if condition([bound]))
        elements = self._elements.setdefault(_AlignedVector(tensor, offset - lane, needed_bounds, fill), {})
        if lane not in elements:
            elements[lane] = self._unique(f"{name}_{place}")
        return variable(elements[lane])

    def size(self, name: str, dim: int) -> Index | int:
        """The size of an input's dim, for a bound."""
        return self._tensors[name].size(dim)

    def label(self, name: str, formula: Expr) -> Expr:
        """Say what the source should call a formula's result, and return the formula."""
        self._labels[formula] = name
        return formula

    def select(self, bounds: Iterable[Bound], inside: Value, outside: Value) -> Expr:
        """`inside` where the bounds hold, and `outside` elsewhere."""
        test = condition(bounds)
        if not test:
            return lift(inside)
        if test == "false":
            return lift(outside)
        is_inside = variable(self._declare("int", "is_inside", test))
        return Expr("where", (is_inside, lift(inside), lift(outside)))

    def as_float(self, name: str, number: Index) -> Expr:
        """An index as a value that formulas can use."""
        return variable(self._declare("float", name, str(number))) if number.terms else lift(number.constant)

    def shifted(self, formula_at: FormulaAt, centre: list[Index], dim: int, distance: int) -> Expr:
        """The formula for the element that lies `distance` from `centre` along a dim."""
        neighbour = list(centre)
        neighbour[dim] += distance
        return formula_at(neighbour)

    def maximum(self, best: Expr, value: Expr) -> Expr:
        """The larger of two values. It is `best` if `value` is NaN."""
        return self._call("maximum", "fmax", best, value)

    def fma(self, name: str, a: Expr, b: Expr, c: Expr) -> Expr:
        """a * b + c, rounded once."""
        return self._call(name, "fma", a, b, c)

    def assume_no_nan(self, values: Sequence[Expr]) -> bool:
        """Ask to treat the values as never NaN. The answer is True only if other code takes over when one is."""
        return False

    # What kernels call.

    def comment(self, text: str) -> None:
        self.statements.append(f"// {text}")

    def emit(self, formula: Expr) -> str:
        """Add the statements that compute a formula, and return the C that stands for its result."""
        if formula in self._emitted:
            return self._emitted[formula]
        for node in formula.nodes():
            if node in self._emitted:
                continue
            if node.args:
                text = printer.operation(node.op, [self._emitted[arg] for arg in node.args])
                name = self._labels.get(node) or _RESULT_NAMES.get(node.op, node.op)
                self._emitted[node] = self._declare("int" if node.op in printer.TESTS else "float", name, text)
            else:
                self._emitted[node] = node.text if node.op == "variable" else self._constant(node.number)
        return self._emitted[formula]

    def loads(self) -> list[VectorLoad]:
        """The loads that go ahead of the statements. Each is narrowed to the aligned part that holds its used lanes."""
        loads = []
        for number, (vector, elements) in enumerate(self._elements.items()):
            width = 1 << (min(elements) ^ max(elements)).bit_length()
            first = min(elements) // width * width
            name = f"{vector.tensor.name}_load_{number}"
            offset = vector.start + first + lanes(width)
            fill = _as_stored(vector.fill, vector.tensor.desc.dtype)
            lane_of = {element: lane - first for lane, element in elements.items()}
            loads.append(VectorLoad(name, vector.tensor, offset, width, vector.bounds, fill, lane_of))
        return loads

    def _call(self, name: str, function: str, *args: Expr) -> Expr:
        """The result of one of OpenCL's built-in functions that formulas lack."""
        return variable(self._declare("float", name, f"{function}({', '.join(map(self.emit, args))})"))

    def _constant(self, number: float) -> str:
        return printer.literal(number)

    def _declare(self, kind: str, name: str, text: str) -> str:
        """The variable that holds the C expression `text`. A new one is `name` and a number, of the type `kind`."""
        if text not in self._declared:
            self._uses_of_name[name] += 1
            self._define(kind, f"{name}_{self._uses_of_name[name]}", text)
        return self._declared[text]

    def _define(self, kind: str, name: str, text: str) -> None:
        self._declared[text] = name
        self.statements.append(f"const {kind} {name} = {text};")

    def _unique(self, name: str) -> str:
        """`name`, with a number if it has been used before."""
        self._uses_of_name[name] += 1
        return name if self._uses_of_name[name] == 1 else f"{name}_{self._uses_of_name[name]}"


def sum_of(terms: Iterable[Expr]) -> Expr:
    """The sum from left to right. Unlike `sum`, it does not start by adding the first term to 0."""
    return functools.reduce(operator.add, list(terms) or [lift(0)])


def _factor_of_span(desc: MemoryDesc) -> int:
    """A number that divides a tensor's span. If the tensor is dense, it is the same at all varying sizes."""
    return (
        math.gcd(desc.span, math.prod(known_factor(desc, dim) for dim in range(desc.ndim)))
        if desc.varying
        else desc.span
    )


def _as_stored(value: float, dtype: str) -> str:
    """The C literal with the bits that a tensor holds for a value. In place of -inf, integers have their lowest."""
    if value == 0:
        return "0"
    if dtype == "f32":
        return printer.literal(value)
    if not DTYPES[dtype].is_float:
        return str(int(max(value, DTYPES[dtype].lowest)))
    return hex(convert(np.array([value]), dtype).view(np.uint16)[0])
