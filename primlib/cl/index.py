"""Symbolic integer arithmetic for addresses.

A planner computes with an `Index` as it would with an int, and a template prints it as C. Each variable has a range,
and divisions fold away where the ranges allow:

    position = var("item") * 4 + lanes(4)     # item * 4 + lane, with 0 <= lane < 4
    position // 4                             # item
    position % 12                             # item % 3 * 4 + lane

The planner can then read facts off the result, for any layout. The last index above is contiguous, because it grows by
1 with the lane, and its first lane is a multiple of 4, so one aligned vector load serves it.

In C every variable has the unsigned type `index_t`. A negative coordinate wraps around to a large one, so the single
test `x < size` checks both ends of a range.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple, TypeVar

LANE = "lane"  # the variable that runs over a vector's components; it never reaches C


# An index is a weighted sum of atoms. The values of an atom are 0 to `size` - 1, and `size` may be infinite.


@dataclass(frozen=True)
class _Variable:
    """An `index_t` variable of the kernel."""

    name: str
    size: float

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _LaunchArgument(_Variable):
    """A scalar argument of the launch. Nothing is concluded from its value, so the source does not depend on it."""

    value: int


@dataclass(frozen=True)
class _DigitOf:
    """One digit of a number: `number / unit % radix`. An infinite radix stands for no modulus."""

    number: Index
    unit: int
    radix: float

    @property
    def size(self) -> float:
        if self.number.high == math.inf:
            return self.radix
        return min(self.radix, self.number.high // self.unit + 1)

    def __str__(self) -> str:
        text = self.number.operand
        if self.unit > 1:
            text += f" / {self.unit}"
        if self.radix < math.inf:
            text += f" % {self.radix}"
        return text


@dataclass(frozen=True)
class _Operation:
    """An operation that does not fold: "^", "min", or "*", "/" or "%" by something other than a constant."""

    left: Index
    symbol: str
    right: Index

    @property
    def size(self) -> float:
        if self.symbol == "^":
            return 1 << int(max(self.left.high, self.right.high)).bit_length()
        return math.inf

    def __str__(self) -> str:
        if self.symbol == "min":
            return f"min((index_t)({self.left}), (index_t)({self.right}))"
        binds_tighter = self.symbol == "^" or isinstance(self.right._atom, _Variable)
        right = self.right.operand if binds_tighter else f"({self.right})"
        return f"({self.left.operand} {self.symbol} {right})"


_Atom = _Variable | _DigitOf | _Operation


@dataclass(frozen=True)
class Index:
    """An integer that a kernel computes: `constant` plus the sum of atom times factor over the `terms`.

    `//` and `%` are meant for values that are not negative wherever the result is used.
    """

    constant: int = 0
    terms: tuple[tuple[_Atom, int], ...] = ()

    def __add__(self, other: Index | int) -> Index:
        other = as_index(other)
        constant = self.constant + other.constant
        if not other.terms:
            return Index(constant, self.terms)._with_digits_joined()
        if not self.terms:
            return Index(constant, other.terms)._with_digits_joined()
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        return _sum(constant, terms.items())._with_digits_joined()

    def __mul__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            if other == 1:
                return self
            return _sum(self.constant * other, ((atom, factor * other) for atom, factor in self.terms))
        if not self.terms:
            return other * self.constant
        # Multiplying term by term keeps the lane in terms of its own, and leaves constant factors in sight.
        products = [
            (_Operation(_index_of(atom), "*", _index_of(other_atom)), factor * other_factor)
            for atom, factor in self.terms
            for other_atom, other_factor in other.terms
        ]
        return _sum(0, products) + self * other.constant + Index(0, other.terms) * self.constant

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, unit: Index | int) -> Index:
        if isinstance(unit, Index):
            return _index_of(_Operation(self, "/", unit)) if unit.terms else self // unit.constant
        if unit == 1:
            return self

        # (4 a + b) / 8 is a / 2, if b is below 4.
        for divisor in self._promising_divisors(unit):
            quotient, rest = self._split(divisor)
            if rest.low >= 0 and rest.high < divisor:
                return quotient if divisor == unit else quotient // (unit // divisor)

        # (8 a + b) / 8 is a + b / 8.
        quotient, rest = Index(0, self.terms)._split(unit)
        if quotient.terms and rest.low + self.constant >= 0:
            return quotient + (rest + self.constant) // unit

        # a % 16 / 8 is a / 8 % 2.
        atom = self._atom
        if isinstance(atom, _DigitOf) and (atom.radix == math.inf or atom.radix % unit == 0):
            return _digit(atom.number, atom.unit * unit, atom.radix / unit)
        return _index_of(_DigitOf(self, unit, math.inf))

    def __mod__(self, radix: Index | int) -> Index:
        if isinstance(radix, Index):
            return _index_of(_Operation(self, "%", radix)) if radix.terms else self % radix.constant
        if radix == 1:
            return Index()

        # (4 a + b) % 8 is a % 2 * 4 + b, if b is below 4.
        for divisor in self._promising_divisors(radix):
            quotient, rest = self._split(divisor)
            if rest.low >= 0 and rest.high < divisor:
                return rest if divisor == radix else quotient % (radix // divisor) * divisor + rest

        # (8 a + b) % 8 is b % 8.
        quotient, rest = self._split(radix)
        if quotient.terms and rest.low >= 0:
            return rest % radix

        # a % 16 % 8 is a % 8.
        atom = self._atom
        if isinstance(atom, _DigitOf) and (atom.radix == math.inf or atom.radix % radix == 0):
            return _index_of(_DigitOf(atom.number, atom.unit, radix))
        return _index_of(_DigitOf(self, 1, radix))

    def __xor__(self, other: Index) -> Index:
        if not self.terms and not other.terms:
            return Index(self.constant ^ other.constant)
        if other == Index():
            return self
        if self == Index():
            return other
        return _index_of(_Operation(self, "^", other))

    @cached_property
    def low(self) -> float:
        """A value that the index never falls below. It may be minus infinity."""
        return self.constant + sum(factor * (atom.size - 1) for atom, factor in self.terms if factor < 0)

    @cached_property
    def high(self) -> float:
        """A value that the index never exceeds. It may be infinity."""
        return self.constant + sum(factor * (atom.size - 1) for atom, factor in self.terms if factor > 0)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names of the variables and launch arguments that the index depends on."""
        return frozenset(variable.name for variable in self._leaves)

    @property
    def arguments(self) -> dict[str, int]:
        """The launch arguments that the index depends on, with their values."""
        return {variable.name: variable.value for variable in self._leaves if isinstance(variable, _LaunchArgument)}

    def is_multiple_of(self, unit: int) -> bool:
        """Whether the index is known to be a multiple of `unit` for all values of its variables."""
        _, rest = self._split(unit)
        return rest == Index()

    def stride_along(self, name: str) -> int | None:
        """How much the index grows when the variable `name` grows by 1, or None if that is not a constant."""
        stride = 0
        for atom, factor in self.terms:
            if isinstance(atom, _Variable) and atom.name == name:
                stride = factor
            elif any(leaf.name == name for leaf in _leaves_of(atom)):
                return None
        return stride

    def substitute(self, **values: Index | int) -> Index:
        """The index with these values in place of the variables of their names, all at once."""
        used = tuple((name, as_index(value)) for name, value in values.items() if name in self.variables)
        return _substituted(self, used) if used else self

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """The index in any other kind of number, such as a symbolic size, given each variable's value by its name."""
        total = self.constant
        for atom, factor in self.terms:
            if isinstance(atom, _Variable):
                value = values[atom.name]
            elif isinstance(atom, _DigitOf):
                value = atom.number.evaluate(values) // atom.unit
                value = value if atom.radix == math.inf else value % int(atom.radix)
            else:
                value = _OPERATORS[atom.symbol](atom.left.evaluate(values), atom.right.evaluate(values))
            total += value * factor
        return total

    def at(self, lane: int) -> Index:
        """The value for one component of a vector."""
        return self.substitute(**{LANE: lane})

    def is_contiguous(self, width: int) -> bool:
        """Whether the components of a vector at this offset lie side by side."""
        return LANE not in (self - lanes(width)).variables

    @property
    def operand(self) -> str:
        """The index as C that is safe to the left of `*`, `/` or `%`."""
        return str(self) if self._atom or not self.terms else f"({self})"

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The text would be a poor hash, because it is the same for every value of the launch arguments."""
        return hash((self.constant, self.terms))

    @cached_property
    def _text(self) -> str:
        text = ""
        for atom, factor in self.terms:
            text += f" - {atom}" if factor < 0 else f" + {atom}"
            if abs(factor) != 1:
                text += f" * {abs(factor)}"
        if self.constant or not self.terms:
            text += f" - {-self.constant}" if self.constant < 0 else f" + {self.constant}"
        return text.removeprefix(" + ") if text.startswith(" + ") else "0" + text

    @cached_property
    def _leaves(self) -> frozenset[_Variable]:
        return frozenset().union(*(_leaves_of(atom) for atom, _ in self.terms))

    @property
    def _atom(self) -> _Atom | None:
        """The atom that the index consists of, if it is nothing more."""
        if self.constant or len(self.terms) != 1:
            return None
        atom, factor = self.terms[0]
        return atom if factor == 1 else None

    def _promising_divisors(self, unit: int) -> list[int]:
        """The divisors of `unit` at which this index may split cleanly, largest first."""
        divisors = {math.gcd(unit, factor) for _, factor in self.terms} - {1}
        return sorted(divisors | {unit}, reverse=True)

    def _split(self, unit: int) -> tuple[Index, Index]:
        """A quotient and a rest, such that the index is quotient * unit + rest. The rest may exceed `unit`."""
        divisible = ((atom, factor // unit) for atom, factor in self.terms if factor % unit == 0)
        others = ((atom, factor) for atom, factor in self.terms if factor % unit)
        return _sum(self.constant // unit, divisible), _sum(self.constant % unit, others)

    def _with_digits_joined(self) -> Index:
        """The index with neighbouring digits of one number, as in x / 7 * 7 + x % 7, turned back into one."""
        for lower, factor in self.terms:
            if not isinstance(lower, _DigitOf) or lower.radix == math.inf:
                continue
            for upper, upper_factor in self.terms:
                if upper_factor != factor * lower.radix:
                    continue
                upper_radix = upper.radix if isinstance(upper, _DigitOf) else math.inf
                if _digit(lower.number, lower.unit * int(lower.radix), upper_radix) != _index_of(upper):
                    continue
                joined = _digit(lower.number, lower.unit, lower.radix * upper_radix) * factor
                splits_again = len(joined.terms) > 1 and any(atom in (lower, upper) for atom, _ in joined.terms)
                if not splits_again:
                    others = (term for term in self.terms if term[0] not in (lower, upper))
                    return _sum(self.constant, others) + joined
        return self


class Bound(NamedTuple):
    """The test 0 <= value < limit. The limit is a number, a size that varies, or a C expression as text."""

    value: Index
    limit: int | Index | str

    def substitute(self, **values: Index | int) -> Bound:
        return Bound(self.value.substitute(**values), self.limit)

    def at(self, lane: int) -> Bound:
        """The bound for one component of a vector."""
        return Bound(self.value.at(lane), self.limit)

    @property
    def is_by_lane(self) -> bool:
        """Whether the components of a vector can differ in the test."""
        return LANE in self.value.variables


def var(name: str, size: float = math.inf) -> Index:
    """The kernel's `index_t` variable `name`, whose values are below `size`. With a size of 1 it is the constant 0."""
    return _index_of(_Variable(name, size)) if size > 1 else Index()


def counter(name: str, end: Index | int) -> Index:
    """The variable `name`, which counts up to `end`. Its range is known only if that does not vary."""
    return var(name, end) if isinstance(end, int) else var(name)


def argument(name: str, value: int) -> Index:
    """The launch's scalar argument `name`, which has this value in the launch that is being planned."""
    return _index_of(_LaunchArgument(name, math.inf, value))


def lanes(width: int) -> Index:
    """The number of a component in a vector of `width`. An offset that depends on it describes a vector access."""
    return var(LANE, width)


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index(value)


def minimum(left: Index, right: Index) -> Index:
    """The lesser of two indices, neither of which is negative."""
    if left.terms or right.terms:
        return _index_of(_Operation(left, "min", right))
    return Index(min(left.constant, right.constant))


_OPERATORS = {"^": operator.xor, "*": operator.mul, "/": operator.floordiv, "%": operator.mod, "min": minimum}


def unravel(number: Index, sizes: Sequence[Index | int]) -> list[Index]:
    """The row-major coordinates of element `number` in an array of these sizes.

    The leading coordinate has no modulus, so the source does not depend on the leading size.
    """
    axes = [axis for axis, size in enumerate(sizes) if isinstance(size, Index) or size > 1]
    coordinates = [Index()] * len(sizes)
    unit = 1
    for axis in reversed(axes):
        size = sizes[axis]
        quotient = number // unit
        coordinates[axis] = quotient if axis == axes[0] else quotient % size
        if isinstance(size, Index):  # this quotient and that remainder then come from one division
            number = quotient // size
            unit = 1
        else:
            unit *= size
    return coordinates


def condition(bounds: Iterable[Bound]) -> str:
    """The C test that all bounds hold. It is empty if they always do, and "false" if one never does."""
    tests = []
    for value, limit in bounds:
        if value.high < 0 or (isinstance(limit, int) and value.low >= limit):
            return "false"
        if not isinstance(limit, int) or value.low < 0 or value.high >= limit:
            tests.append(f"{value} < {limit}")
    tests = list(dict.fromkeys(tests))
    return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)  # && would branch for each


def value_of(size: Index | int) -> int:
    """The value, in the launch that is being planned, of a size that depends only on launch arguments."""
    if isinstance(size, int):
        return size
    value = size.substitute(**size.arguments)
    assert not value.terms, f"{size} depends on a variable"
    return value.constant


def common_factor(size: Index | int) -> int:
    """The largest number that a size is known to be a multiple of, whatever the values of its variables."""
    size = as_index(size)
    return math.gcd(size.constant, *(factor for _, factor in size.terms))


def product(sizes: Iterable[Index | int]) -> Index | int:
    """The product of sizes, which is an int if they all are."""
    return reduce(operator.mul, sizes, 1)


_Size = TypeVar("_Size", int, Index, Index | int)


def ceil_div(size: _Size, unit: int) -> _Size:
    return (size + (unit - 1)) // unit


def round_up(size: _Size, unit: int) -> _Size:
    """The first multiple of `unit` that is not below the size."""
    return ceil_div(size, unit) * unit


def power_of_two_from(size: int) -> int:
    """The first power of two that is not below the size."""
    return 1 << max(0, size - 1).bit_length()


def power_of_two_within(size: int) -> int:
    """The last power of two that is not above the size, which is at least 1."""
    return 1 << (size.bit_length() - 1)


def _index_of(atom: _Atom) -> Index:
    return Index(0, ((atom, 1),))


def _sum(constant: int, terms: Iterable[tuple[_Atom, int]]) -> Index:
    """An index in its one spelling: no factor is 0, and the largest factors come first."""
    kept = [(atom, factor) for atom, factor in terms if factor]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-term[1], str(term[0])))
    return Index(constant, tuple(kept))


def _digit(number: Index, unit: int, radix: float) -> Index:
    return number // unit if radix == math.inf else number // unit % int(radix)


@lru_cache(4096)
def _substituted(index: Index, replacements: tuple[tuple[str, Index], ...]) -> Index:
    values = dict(replacements)
    total = Index(index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, _Variable):
            value = values.get(atom.name) or _index_of(atom)
        elif isinstance(atom, _DigitOf):
            value = _digit(atom.number.substitute(**values), atom.unit, atom.radix)
        else:
            value = _OPERATORS[atom.symbol](atom.left.substitute(**values), atom.right.substitute(**values))
        total += value * factor
    return total


def _leaves_of(atom: _Atom) -> frozenset[_Variable]:
    if isinstance(atom, _Variable):
        return frozenset([atom])
    if isinstance(atom, _DigitOf):
        return atom.number._leaves
    return atom.left._leaves | atom.right._leaves
