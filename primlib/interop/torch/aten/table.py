"""The table of rules. A rule adds one ATen operator to a graph:

    @rule("mm")
    def mm(call: Call, a: Value, b: Value) -> Value:
        return a @ b

A rule takes a `Call` and then the operator's own arguments, with their defaults filled in and with a `Value` in place
of each tensor. It returns a value, or a sequence of them in which None stands for a result that is not wanted. PyTorch
has checked the arguments already. A rule that cannot serve them raises `Unimplemented`, which `need` does.

Only an operator's functional form has a rule. Its in-place and `out=` forms are derived from that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import primlib.graph as g
from primlib.errors import Unimplemented
from primlib.graph import Graph, Value
from primlib.graph.ir import Dims
from primlib.interop.torch.aten.types import storage_type, torch

Builder = TypeVar("Builder", bound=Callable[..., Any])


class Result(NamedTuple):
    """A result of an operator, as PyTorch infers it."""

    dims: Dims
    dtype: Any  # a `torch.dtype`

    @property
    def type(self) -> str:
        return storage_type(self.dtype)

    @property
    def is_bool(self) -> bool:
        return self.dtype is torch.bool


class Check(NamedTuple):
    """A fault that only the data can show. `error` must be raised if an element of `faults` is not 0."""

    faults: Value
    error: Exception


@dataclass
class Call:
    """One use of an operator: what its rule may know, and what it does besides giving results."""

    graph: Graph
    results: Sequence[Result | None]
    random_state: Callable[[], Value]  # gives a (seed, step) for `graph.random` that no other use of it gets
    given: Sequence[Any] = ()  # the positional arguments as PyTorch has them, whose tensors may lack their data
    updates: dict[Value, Value] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)

    @property
    def result(self) -> Result:
        """The first result."""
        assert self.results[0] is not None
        return self.results[0]

    def update(self, argument: Value, contents: Value) -> None:
        """Give a tensor among the arguments new contents, as batch norm does with its running statistics."""
        self.updates[argument] = g.reshape(contents, argument.dims).astype(argument.dtype)

    def check(self, faults: Value, error: Exception) -> None:
        """Have `error` raised if an element of `faults` is not 0, no later than when the host next reads a result."""
        if faults.size != 0:
            self.checks.append(Check(faults, error))


class Rule(NamedTuple):
    build: Callable[..., Any]
    # The arguments that `build` takes as a number or as a value without dims, so that a new number needs no compile.
    numbers: tuple[str, ...]


RULES: dict[Any, Rule] = {}  # by overload


def overload(name: str) -> Any:
    """The ATen operator of a name such as "relu" or "add.Tensor", or None if this release of PyTorch lacks it."""
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), variant or "default", None)


def rule(*names: str, numbers: Sequence[str] = ()) -> Callable[[Builder], Builder]:
    """Make a function the rule of these operators."""

    def add(build: Builder) -> Builder:
        for op in filter(None, map(overload, names)):
            assert op not in RULES, f"{op} has two rules"
            RULES[op] = Rule(build, tuple(numbers))
        return build

    return add


def need(condition: object, reason: str) -> None:
    """Decline the call unless the condition holds."""
    if not condition:
        raise Unimplemented(reason)


def by_name(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments of a call, in the order of the operator's schema."""
    formals = op._schema.arguments
    given = dict(zip((formal.name for formal in formals), args)) | dict(kwargs)
    return {formal.name: given.get(formal.name, formal.default_value) for formal in formals}


def translate(op: Any, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Value | None]:
    """Apply the operator's rule. There is an item for each of `call.results`, with its dims and type.

    A rule may leave the last reshape and the last rounding to this function.
    """
    need(op in RULES, "primlib has no rule for it")
    arguments = by_name(op, args, kwargs)
    keywords = {formal.name: arguments.pop(formal.name) for formal in op._schema.arguments if formal.kwarg_only}
    built = RULES[op].build(call, *arguments.values(), **keywords)
    values = [built] if isinstance(built, Value) else built
    return [_as_result(value, result) for value, result in zip(values, call.results, strict=True)]


def _as_result(value: Value | None, result: Result | None) -> Value | None:
    if value is None or result is None:
        return None
    return g.reshape(value.astype(result.type), result.dims)
