"""Symbolic integer arithmetic for addresses.

Planners compute with an `Index` as with an int, and templates print it as C. Divisions fold away where ranges allow,
so a planner can read contiguity and alignment off the result, for any layout.

In C every variable is the unsigned `index_t`. A negative coordinate wraps, so `x < size` checks both of its ends.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

LANE = "lane"  # the variable that runs over a vector's components; it never reaches C


@dataclass(frozen=True)
class _Variable:
    name: str
    size: float  # the values are 0 to size - 1

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Digit:
    """of / unit % radix. An infinite radix stands for no modulus."""

    of: Index
    unit: int
    radix: float

    @property
    def size(self) -> float:
        return self.radix if self.of.high == math.inf else min(self.radix, self.of.high // self.unit + 1)

    def __str__(self) -> str:
        return self.of.operand + f" / {self.unit}" * (self.unit > 1) + f" % {self.radix}" * (self.radix < math.inf)


@dataclass(frozen=True)
class _Argument(_Variable):
    """A scalar of the launch. Nothing is ever concluded from its value, so the source does not depend on it."""

    value: int


@dataclass(frozen=True)
class _Operation:
    """What does not fold: "^", or "*", "/" or "%" by something that is not a constant."""

    left: Index
    symbol: str
    right: Index

    @property
    def size(self) -> float:
        return 1 << int(max(self.left.high, self.right.high)).bit_length() if self.symbol == "^" else math.inf

    def __str__(self) -> str:
        right = (
            self.right.operand if self.symbol == "^" or isinstance(self.right._atom, _Variable) else f"({self.right})"
        )
        return f"({self.left.operand} {self.symbol} {right})"


_Atom = _Variable | _Digit | _Operation
_OPERATORS = {"^": operator.xor, "*": operator.mul, "/": operator.floordiv, "%": operator.mod}


@dataclass(frozen=True)
class Index:
    """A constant plus a sum of atoms times coefficients."""

    constant: int = 0
    terms: tuple[tuple[_Atom, int], ...] = ()

    def __add__(self, other: Index | int) -> Index:
        other = as_index(other)
        if not other.terms:
            return Index(self.constant + other.constant, self.terms)._joined()
        terms = dict(self.terms)
        for atom, factor in other.terms:
            terms[atom] = terms.get(atom, 0) + factor
        return _sum(self.constant + other.constant, terms.items())._joined()

    def __mul__(self, factor: Index | int) -> Index:
        if isinstance(factor, Index):  # term by term, so that lanes stay apart and alignment shows
            products = ((_Operation(_of(a), "*", _of(b)), x * y) for a, x in self.terms for b, y in factor.terms)
            return _sum(0, products) + self * factor.constant + Index(0, factor.terms) * self.constant
        return _sum(self.constant * factor, ((atom, own * factor) for atom, own in self.terms))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, unit: Index | int) -> Index:
        """Like `%`, this is meant for values that are not negative wherever the result is used."""
        if isinstance(unit, Index):
            return _of(_Operation(self, "/", unit)) if unit.terms else self // unit.constant
        for step in self._steps(unit):
            whole, rest = self._split(step)
            if rest.low >= 0 and rest.high < step:
                return whole if step == unit else whole // (unit // step)
        whole, rest = Index(0, self.terms)._split(unit)
        if whole.terms and rest.low + self.constant >= 0:
            return whole + (rest + self.constant) // unit
        atom = self._atom
        if isinstance(atom, _Digit) and (atom.radix == math.inf or atom.radix % unit == 0):
            return _digit(atom.of, atom.unit * unit, atom.radix / unit)
        return _of(_Digit(self, unit, math.inf))

    def __mod__(self, radix: Index | int) -> Index:
        if isinstance(radix, Index):
            return _of(_Operation(self, "%", radix)) if radix.terms else self % radix.constant
        for step in self._steps(radix):
            whole, rest = self._split(step)
            if rest.low >= 0 and rest.high < step:
                return rest if step == radix else whole % (radix // step) * step + rest
        whole, rest = self._split(radix)
        if whole.terms and rest.low >= 0:
            return rest % radix
        atom = self._atom
        if isinstance(atom, _Digit) and (atom.radix == math.inf or atom.radix % radix == 0):
            return _of(_Digit(atom.of, atom.unit, radix))
        return _of(_Digit(self, 1, radix))

    def __xor__(self, other: Index) -> Index:
        if not self.terms and not other.terms:
            return Index(self.constant ^ other.constant)
        return self if other == Index() else other if self == Index() else _of(_Operation(self, "^", other))

    @cached_property
    def low(self) -> float:
        return self.constant + sum(factor * (atom.size - 1) for atom, factor in self.terms if factor < 0)

    @cached_property
    def high(self) -> float:
        return self.constant + sum(factor * (atom.size - 1) for atom, factor in self.terms if factor > 0)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(variable.name for variable in self._leaves)

    @property
    def arguments(self) -> dict[str, int]:
        """The values of the launch's scalars among the variables."""
        return {variable.name: variable.value for variable in self._leaves if isinstance(variable, _Argument)}

    @cached_property
    def _leaves(self) -> frozenset[_Variable]:
        return frozenset().union(*(_leaves(atom) for atom, _ in self.terms))

    def is_multiple_of(self, unit: int) -> bool:
        return self._split(unit)[1] == Index()

    def substitute(self, **values: Index | int) -> Index:
        used = tuple((name, as_index(value)) for name, value in values.items() if name in self.variables)
        return _substituted(self, used) if used else self

    def at(self, lane: int) -> Index:
        """The value for one component of a vector."""
        return self.substitute(**{LANE: lane})

    def is_contiguous(self, width: int) -> bool:
        """Whether a vector's components lie side by side."""
        return LANE not in (self - lanes(width)).variables

    @property
    def operand(self) -> str:
        """As C that is safe to the left of `*`, `/` or `%`."""
        return str(self) if self._atom or not self.terms else f"({self})"

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Not that of the text, which is the same for every value of a launch's scalars."""
        return hash((self.constant, self.terms))

    @cached_property
    def _text(self) -> str:
        parts = [(str(atom) + f" * {abs(factor)}" * (abs(factor) != 1), factor) for atom, factor in self.terms]
        parts += [(str(abs(self.constant)), self.constant)] * bool(self.constant or not parts)
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for part, sign in parts)
        return text[3:] if text[1] == "+" else "0" + text

    @property
    def _atom(self) -> _Atom | None:
        return self.terms[0][0] if len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant else None

    def _steps(self, unit: int) -> list[int]:
        """The divisors of `unit` at which this index may split cleanly, largest first."""
        steps = {math.gcd(unit, factor) for _, factor in self.terms} - {1}
        return sorted(steps | {unit}, reverse=True)

    def _split(self, unit: int) -> tuple[Index, Index]:
        """(whole, rest), with self = whole * unit + rest."""
        whole = _sum(self.constant // unit, ((atom, own // unit) for atom, own in self.terms if own % unit == 0))
        return whole, _sum(self.constant % unit, (term for term in self.terms if term[1] % unit))

    def _joined(self) -> Index:
        """Turn neighbouring digits of one number, as in x / 7 * 7 + x % 7, back into one."""
        for low, factor in self.terms:
            if not isinstance(low, _Digit) or low.radix == math.inf:
                continue
            for high in [atom for atom, other in self.terms if other == factor * low.radix]:
                radix = high.radix if isinstance(high, _Digit) else math.inf
                if _digit(low.of, low.unit * int(low.radix), radix) == _of(high):
                    others = _sum(self.constant, (term for term in self.terms if term[0] not in (low, high)))
                    joined = _digit(low.of, low.unit, low.radix * radix) * factor
                    if len(joined.terms) < 2 or dict(joined.terms).keys().isdisjoint((low, high)):
                        return others + joined
        return self


class Bound(NamedTuple):
    """0 <= index < limit. A limit given as text is a variable of the kernel."""

    value: Index
    limit: int | str

    def substitute(self, **values: Index | int) -> Bound:
        return Bound(self.value.substitute(**values), self.limit)

    def at(self, lane: int) -> Bound:
        return Bound(self.value.at(lane), self.limit)

    @property
    def is_by_lane(self) -> bool:
        return LANE in self.value.variables


def var(name: str, size: float = math.inf) -> Index:
    """The kernel's `index_t` variable `name`, whose values are below `size`."""
    return _of(_Variable(name, size)) if size > 1 else Index()


def argument(name: str, value: int) -> Index:
    """The launch's scalar `name`."""
    return _of(_Argument(name, math.inf, value))


def lanes(width: int) -> Index:
    return var(LANE, width)


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else Index(value)


def unravel(number: Index, sizes: Sequence[Index | int]) -> list[Index]:
    """Row-major digits. The leading one has no modulus, so the source does not depend on its size."""
    places = [position for position, size in enumerate(sizes) if isinstance(size, Index) or size > 1]
    digits = [Index()] * len(sizes)
    unit: Index | int = 1
    for position in reversed(places):
        digits[position] = number // unit if position == places[0] else number // unit % sizes[position]
        unit *= sizes[position]
    return digits


def condition(bounds: Iterable[Bound]) -> str:
    """The C test that all bounds hold; empty if they always do."""
    tests = []
    for value, limit in bounds:
        if value.high < 0 or (isinstance(limit, int) and value.low >= limit):
            return "false"
        if isinstance(limit, str) or value.low < 0 or value.high >= limit:
            tests.append(f"{value} < {limit}")
    tests = list(dict.fromkeys(tests))
    return tests[0] if len(tests) == 1 else " & ".join(f"({test})" for test in tests)  # && would branch for each


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def _of(atom: _Atom) -> Index:
    return Index(0, ((atom, 1),))


def _sum(constant: int, terms: Iterable[tuple[_Atom, int]]) -> Index:
    kept = [term for term in terms if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-term[1], str(term[0])))
    return Index(constant, tuple(kept))


def _digit(number: Index, unit: int, radix: float) -> Index:
    return number // unit if radix == math.inf else number // unit % int(radix)


@lru_cache(4096)
def _substituted(index: Index, pairs: tuple[tuple[str, Index], ...]) -> Index:
    total, values = Index(index.constant), dict(pairs)
    for atom, factor in index.terms:
        if isinstance(atom, _Variable):
            part = values.get(atom.name) or _of(atom)
        elif isinstance(atom, _Digit):
            part = _digit(atom.of.substitute(**values), atom.unit, atom.radix)
        else:
            part = _OPERATORS[atom.symbol](atom.left.substitute(**values), atom.right.substitute(**values))
        total += part * factor
    return total


def _leaves(atom: _Atom) -> frozenset[_Variable]:
    if isinstance(atom, _Variable):
        return frozenset([atom])
    return atom.of._leaves if isinstance(atom, _Digit) else atom.left._leaves | atom.right._leaves
