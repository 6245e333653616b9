"""Named dims: sizes that are known only when a primitive or a program runs.

A size is an int, or an expression of `Dim`s that is written with +, -, *, // and %:

    batch, length = Dim("batch"), Dim("length", max=512)
    tokens = batch * length
    tokens * 384 // 384 == length * batch           # True
    evaluate(tokens, {"batch": 2, "length": 7})     # 14

An expression is kept as a polynomial in a canonical form, so `==` and `hash` need no sizes. `==` is True only if both
sides agree at every size, so `length == 1` is False. `<` answers if the dims' ranges decide it. Where they do not, and
wherever Python needs an int, `NeedsFixedSize` is raised.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from primlib.errors import InvalidArgument, NeedsFixedSize, check_int, check_type

Size: TypeAlias = "int | SymbolicSize"
MAX_SIZE = 2**60
MAX_REMEMBERED = 1024  # sums and products; a model computes the same few again and again


class _Count(NamedTuple):
    """The factor `dim // dim.multiple_of`. A Dim is `multiple_of` times it, so dividing the Dim by that is exact."""

    name: str
    limit: float  # the Dim's max, or infinity
    multiple_of: int

    @property
    def dim(self) -> Dim:
        return Dim(self.name, None if self.limit == math.inf else int(self.limit), self.multiple_of)


class _Quotient(NamedTuple):
    """The factor `numerator // divisor`. The numerator's coefficients are positive and less than the divisor."""

    name: str  # its text, by which it sorts among the other factors
    numerator: _Terms
    divisor: int


_Product: TypeAlias = "tuple[_Count | _Quotient, ...]"  # sorted; empty in the constant term
_Terms: TypeAlias = "tuple[tuple[_Product, int], ...]"  # each product with its coefficient, highest degree first


def _operator(function: Callable[[Size, Size], Any], reflected: bool = False) -> Callable[[SymbolicSize, Size], Any]:
    """Return the method for a binary operator. It leaves operands that are not sizes to their own class."""

    def method(self: SymbolicSize, other: Any) -> Any:
        if not isinstance(other, SymbolicSize):
            if type(other) is not int and not isinstance(other, numbers.Integral):
                return NotImplemented
            other = int(other)
        return function(other, self) if reflected else function(self, other)

    return method


@functools.lru_cache(MAX_REMEMBERED)
def _add(a: Size, b: Size) -> Size:
    return _from_terms([*_terms_of(a), *_terms_of(b)])


def _subtract(a: Size, b: Size) -> Size:
    return a + -b


@functools.lru_cache(MAX_REMEMBERED)
def _multiply(a: Size, b: Size) -> Size:
    terms = []
    for left, left_coefficient in _terms_of(a):
        for right, right_coefficient in _terms_of(b):
            terms.append((tuple(sorted(left + right)), left_coefficient * right_coefficient))
    return _from_terms(terms)


def _floor_divide(a: Size, b: Size) -> Size:
    if isinstance(b, SymbolicSize):
        quotient = exact_quotient(a, b)
        if quotient is None:
            _raise_needs_fixed(f"({a}) // ({b})", a, b)
        return quotient
    if b < 0:
        return -a // -b
    whole = _from_terms((product, coefficient // b) for product, coefficient in _terms_of(a))
    rest = a - whole * b
    return whole if isinstance(rest, int) else whole + _quotient(rest, b)


def _quotient(numerator: SymbolicSize, divisor: int) -> Size:
    """Return `numerator // divisor` in lowest terms, for coefficients that are all less than the divisor."""
    common = math.gcd(divisor, *(coefficient for product, coefficient in numerator.terms if product))
    if common > 1:
        return numerator // common // (divisor // common)
    for product, coefficient in numerator.terms:
        if coefficient == 1 and len(product) == 1 and isinstance(product[0], _Quotient):
            # (x // a + y) // b is (x + a * y) // (a * b), which keeps a chain of strided convolutions flat.
            inner = product[0]
            others = numerator - _from_terms([(product, 1)])
            return (_from_terms(inner.numerator) + inner.divisor * others) // (inner.divisor * divisor)
    factor = _Quotient(_division_text(numerator.terms, divisor, str), numerator.terms, divisor)
    return _from_terms([((factor,), 1)])


def _remainder(a: Size, b: Size) -> Size:
    return a - a // b * b


def _is_less(a: Size, b: Size) -> bool:
    low, high = bounds(b - a)
    if low <= 0 < high:
        _raise_needs_fixed(f"whether {a} < {b}", a, b)
    return low > 0


def _is_at_least(a: Size, b: Size) -> bool:
    return not _is_less(a, b)


class SymbolicSize:
    """A size that depends on at least one `Dim`. Arithmetic in which the dims cancel gives a plain int."""

    __slots__ = ("terms",)
    terms: _Terms

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_multiply)
    __sub__ = _operator(_subtract)
    __rsub__ = _operator(_subtract, reflected=True)
    __floordiv__ = _operator(_floor_divide)
    __rfloordiv__ = _operator(_floor_divide, reflected=True)
    __mod__ = _operator(_remainder)
    __rmod__ = _operator(_remainder, reflected=True)
    __lt__ = _operator(_is_less)
    __gt__ = _operator(_is_less, reflected=True)
    __ge__ = _operator(_is_at_least)
    __le__ = _operator(_is_at_least, reflected=True)
    __array_ufunc__ = None  # NumPy's integers then leave their operators to ours

    def __neg__(self) -> Size:
        return self * -1

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SymbolicSize) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __index__(self) -> NoReturn:
        _raise_needs_fixed(f"the value of {self}", self)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return size_from_json, (size_to_json(self),)

    def __str__(self) -> str:
        return _text(self.terms, str)

    def __repr__(self) -> str:
        return _text(self.terms, repr)


class Dim(SymbolicSize):
    """A named size from 0 to `max` that is a multiple of `multiple_of`. Dims of one name have one size in a call."""

    __slots__ = ("max", "multiple_of", "name")
    name: str
    max: int | None
    multiple_of: int

    def __init__(self, name: str, max: int | None = None, multiple_of: int = 1) -> None:
        if not check_type("name", name, str).isidentifier():
            raise InvalidArgument(f"name is {name!r}; a Dim's name must be an identifier, such as 'length'")
        multiple_of = check_int("multiple_of", multiple_of, 1, MAX_SIZE)
        if max is not None:
            max = check_int("max", max, multiple_of, MAX_SIZE)
        count = _Count(name, math.inf if max is None else max, multiple_of)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "max", max)
        object.__setattr__(self, "multiple_of", multiple_of)
        object.__setattr__(self, "terms", (((count,), multiple_of),))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        if self == UNNAMED:
            return "None"
        arguments = [repr(self.name)]
        if self.max is not None:
            arguments.append(f"max={self.max}")
        if self.multiple_of != 1:
            arguments.append(f"multiple_of={self.multiple_of}")
        return f"Dim({', '.join(arguments)})"


# UNNAMED stands in for a dim of None in arithmetic. A descriptor shows any size that depends on it as None.
UNNAMED = Dim("None")


def _terms_of(size: Size) -> _Terms:
    if isinstance(size, SymbolicSize):
        return size.terms
    return (((), size),) if size else ()


def _from_terms(terms: Iterable[tuple[_Product, int]]) -> Size:
    """Return the sum of the terms in canonical form: an int, a Dim, or another SymbolicSize."""
    sums: dict[_Product, int] = {}
    for product, coefficient in terms:
        sums[product] = sums.get(product, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    kept.sort(key=lambda term: (-len(term[0]), term[0]))
    match kept:
        case []:
            return 0
        case [((), constant)]:
            return constant
        case [((_Count() as count,), coefficient)] if coefficient == count.multiple_of:
            return count.dim
    size = object.__new__(SymbolicSize)
    object.__setattr__(size, "terms", tuple(kept))
    return size


def _raise_needs_fixed(what: str, *sizes: Size) -> NoReturn:
    dims = dims_of(*sizes)
    names = " and ".join(dim.name for dim in dims)
    raise NeedsFixedSize(f"{what} is not known until execution; it needs a fixed size for {names}", dims)


def _text(terms: _Terms, show: Callable[[Dim], str]) -> str:
    """Write the terms as Python would read them. `show` writes one Dim."""
    text = ""
    for product, coefficient in terms:
        sign = "-" if coefficient < 0 else "+"
        text += sign + _term_text(product, abs(coefficient), show, stands_alone=bool(text) or sign == "+")
    return text.removeprefix("+")


def _term_text(product: _Product, coefficient: int, show: Callable[[Dim], str], stands_alone: bool) -> str:
    parts = []
    for factor in product:
        if isinstance(factor, _Quotient):
            parts.append(_division_text(factor.numerator, factor.divisor, show))
        elif coefficient % factor.multiple_of:
            parts.append(f"{show(factor.dim)}//{factor.multiple_of}")
        else:
            parts.append(show(factor.dim))
            coefficient //= factor.multiple_of
    if coefficient != 1 or not parts:
        parts.insert(0, str(coefficient))
    if len(parts) == 1 and stands_alone:
        return parts[0]
    return "*".join(f"({part})" if "//" in part else part for part in parts)


def _division_text(numerator: _Terms, divisor: int, show: Callable[[Dim], str]) -> str:
    text = _text(numerator, show)
    return f"{text}//{divisor}" if len(numerator) == 1 else f"({text})//{divisor}"


def dims_of(*sizes: Size | None) -> tuple[Dim, ...]:
    """Return the Dims that the sizes depend on, sorted by name."""
    counts: set[_Count] = set()
    pending = [size.terms for size in sizes if isinstance(size, SymbolicSize)]
    while pending:
        for product, _ in pending.pop():
            counts.update(factor for factor in product if isinstance(factor, _Count))
            pending.extend(factor.numerator for factor in product if isinstance(factor, _Quotient))
    return tuple(count.dim for count in sorted(counts))


def check_names_agree(dims: Iterable[Dim]) -> None:
    """Refuse two Dims that have one name and different limits."""
    by_name: dict[str, Dim] = {}
    for dim in dims:
        if by_name.setdefault(dim.name, dim) != dim:
            raise InvalidArgument(f"{by_name[dim.name]!r} and {dim!r} have one name; they must have the same limits")


def exact_quotient(a: Size, b: Size) -> Size | None:
    """Return a / b if b divides a at every size, as far as long division shows, and else None."""
    if b == 0:
        return None
    leading_product, leading_coefficient = _terms_of(b)[0]
    quotient: Size = 0
    while a != 0:
        product, coefficient = _terms_of(a)[0]
        left_over = list(product)
        for factor in leading_product:
            if factor not in left_over:
                return None
            left_over.remove(factor)
        if coefficient % leading_coefficient:
            return None
        term = _from_terms([(tuple(left_over), coefficient // leading_coefficient)])
        quotient += term
        a -= term * b
    return quotient


def bounds(size: Size) -> tuple[float, float]:
    """Return two numbers that the size never lies outside. They are infinite where a Dim has no `max`."""
    if isinstance(size, int):
        return size, size
    low: float = 0
    high: float = 0
    for product, coefficient in _terms_of(size):
        if not product:
            low += coefficient
            high += coefficient
            continue
        # Each factor is 0 when all the dims are, and grows with them.
        tops = [_top(factor) for factor in product]
        extreme = 0 if 0 in tops else coefficient * math.prod(tops)
        low += min(0, extreme)
        high += max(0, extreme)
    tighter_low, tighter_high = _bounds_without_rounding(size)
    return max(low, tighter_low), min(high, tighter_high)


def upper_bound(size: Size) -> float:
    """Return a number that the size never exceeds. It is infinite where a Dim has no `max`."""
    return bounds(size)[1]


def _top(factor: _Count | _Quotient) -> float:
    if isinstance(factor, _Count):
        return _floor(factor.limit, factor.multiple_of)
    return _floor(upper_bound(_from_terms(factor.numerator)), factor.divisor)


def _bounds_without_rounding(size: Size) -> tuple[float, float]:
    """Bound the size by writing one `x // d` in it as `(x - remainder) / d`. This shows that n - n // 2 >= 0."""
    for product, coefficient in _terms_of(size):
        if len(product) == 1 and isinstance(product[0], _Quotient):
            _, numerator, divisor = product[0]
            others = size - _from_terms([(product, coefficient)])
            low, high = bounds(divisor * others + coefficient * _from_terms(numerator))
            rounding = -coefficient * (divisor - 1)
            return -_floor(-low - min(0, rounding), divisor), _floor(high + max(0, rounding), divisor)
    return -math.inf, math.inf


def _floor(bound: float, divisor: int) -> float:
    return bound if abs(bound) == math.inf else bound // divisor


def estimate(size: Size | None) -> int:
    """Return the size with every dim large, whatever its `max`. It serves to sort sizes that `<` cannot compare."""
    if isinstance(size, int):
        return size
    terms = _terms_of(UNNAMED if size is None else size)
    return operator.index(_computed(terms, lambda count: 1009))


def substitute(size: Size, sizes: Mapping[str, Size]) -> Size:
    """Return the size with those dims replaced whose names are in `sizes`. Their limits are checked."""
    if not isinstance(size, SymbolicSize):
        return size

    def value_of(count: _Count) -> Size:
        if count.name not in sizes:
            return _from_terms([((count,), 1)])
        value = sizes[count.name]
        is_plainly_valid = type(value) is int and 0 <= value <= count.limit and value <= MAX_SIZE
        if not is_plainly_valid and not isinstance(value, SymbolicSize):
            value = check_int(count.name, value, 0, min(count.limit, MAX_SIZE))
        if count.multiple_of == 1:
            return value
        if value % count.multiple_of != 0:
            raise InvalidArgument(f"{count.name} is {value}; it must be a multiple of {count.multiple_of}")
        return value // count.multiple_of

    return _computed(size.terms, value_of)


def evaluate(size: Size, sizes: Mapping[str, int]) -> int:
    """Return the size's value, given the size of each of its dims by name."""
    if type(size) is int:
        return size
    value = substitute(size, sizes)
    if isinstance(value, SymbolicSize):
        missing = dims_of(value)
        raise NeedsFixedSize(f"sizes is {dict(sizes)}; it needs a size for {missing[0]}", missing)
    return value


def _computed(terms: _Terms, value_of: Callable[[_Count], Size]) -> Size:
    total: Size = 0
    for product, coefficient in terms:
        term: Size = coefficient
        for factor in product:
            if isinstance(factor, _Count):
                term *= value_of(factor)
            else:
                term *= _computed(factor.numerator, value_of) // factor.divisor
        total += term
    return total


def solve(
    declared: Mapping[str, Sequence[Size | None]],
    actual: Mapping[str, Sequence[int]],
    known: Mapping[str, int] | None = None,
) -> dict[str, int]:
    """Return the size of each Dim, from the `declared` dims of some tensors and their `actual` dims, both by name.

    A dim of None takes any size. A Dim that the tensors leave open, as `length // 2` alone does, is not in the result.
    """
    sizes = dict(known or {})
    equations = []
    for name, dims in declared.items():
        if len(dims) != len(actual[name]):
            raise InvalidArgument(f"{name} has dims {tuple(actual[name])}; it needs the rank of {dims_text(dims)}")
        equations += [(name, size, value) for size, value in zip(dims, actual[name]) if size is not None]
    # Lone Dims go first, so that a mismatch is blamed on a size that was computed from them.
    equations.sort(key=lambda equation: not isinstance(equation[1], Dim))
    while equations:
        still_open = []
        values_of_open: dict[Size, int] = {}
        for name, size, value in equations:
            try:
                if not _solve_one(size, value, sizes, values_of_open):
                    still_open.append((name, size, value))
            except InvalidArgument as error:
                problem = f"{name} has dims {tuple(actual[name])} for {dims_text(declared[name])}"
                raise InvalidArgument(f"{problem}: {error}") from None
        if len(still_open) == len(equations):
            break
        equations = still_open
    return sizes


def _solve_one(size: Size, value: int, sizes: dict[str, int], values_of_open: dict[Size, int]) -> bool:
    """Check `size == value`, and add to `sizes` the one Dim that this decides. Return whether no Dim stays open."""
    rest = substitute(size, sizes)
    if isinstance(rest, int):
        if rest != value:
            given = ", ".join(f"{dim}={sizes[dim.name]}" for dim in dims_of(size) if dim.name in sizes)
            raise InvalidArgument(f"{value} must be {rest}" + (f", as the other dims give {given}" if given else ""))
        return True
    match rest.terms:
        case [((_Count() as count,), slope)] | [((_Count() as count,), slope), ((), _)]:
            multiple = (value - dict(rest.terms).get((), 0)) * count.multiple_of
            if multiple % slope:
                raise InvalidArgument(f"{size} cannot be {value}; {count.name} must be an integer")
            sizes[count.name] = multiple // slope
            substitute(rest, sizes)  # which checks the Dim's limits
            return True
    low, high = bounds(rest)
    if not low <= value <= high:
        raise InvalidArgument(f"{size} cannot be {value}; it must be from {low} to {high}")
    if values_of_open.setdefault(rest, value) != value:
        raise InvalidArgument(f"{value} must be {values_of_open[rest]}, which {size} is in another dim")
    return False


def dims_text(dims: Iterable[Size | None]) -> str:
    """Write dims with the bare names of their Dims, as in `(batch, length, 384)`."""
    return f"({', '.join(map(str, dims))})"


def size_to_json(size: Size | None) -> Any:
    """Return the size as data for `json.dumps`. An int and None stay as they are."""
    if isinstance(size, Dim):
        return {"dim": [size.name, size.max, size.multiple_of]}
    if isinstance(size, SymbolicSize):
        return {"sum": [[coefficient, *map(_factor_to_json, product)] for product, coefficient in size.terms]}
    return size


def _factor_to_json(factor: _Count | _Quotient) -> Any:
    if isinstance(factor, _Quotient):
        return {"quotient": [size_to_json(_from_terms(factor.numerator)), factor.divisor]}
    dim = size_to_json(factor.dim)
    return dim if factor.multiple_of == 1 else {"quotient": [dim, factor.multiple_of]}


def size_from_json(data: Any) -> Size | None:
    """Return the size that `size_to_json` gave this data for."""
    return None if data is None else _parsed(data)


def _parsed(data: Any) -> Size:
    match data:
        case {"dim": [name, limit, multiple_of]}:
            return Dim(name, limit, multiple_of)
        case {"quotient": [numerator, divisor]}:
            return _parsed(numerator) // check_int("a divisor", divisor, 1)
        case {"sum": list(terms)}:
            return sum(_parsed_term(check_type("a term", term, list)) for term in terms)
    return check_int("a size", data, -(MAX_SIZE**2))


def _parsed_term(factors: list[Any]) -> Size:
    term: Size = 1
    for factor in map(_parsed, factors):
        if len(_terms_of(factor)) > 1:  # multiplying sums out could take any amount of time
            raise InvalidArgument(f"a factor is {factor}; a saved size has no sums inside its products")
        term *= factor
    return term
