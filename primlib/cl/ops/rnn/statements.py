"""What a kernel does for one element: loads, formulas and stores, in order. statements.cl.mako prints them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from primlib import expr as e
from primlib.cl.index import Index, as_index, var
from primlib.cl.plan import Tensor
from primlib.expr import Expr, Value

CHANNEL = var("channel")  # the axis along which a kernel makes vectors
TERM = var("term")  # counts the terms of a total


class Address(NamedTuple):
    """Where an element lies."""

    tensor: Tensor
    offset: Index

    def substitute(self, **values: Index) -> Address:
        return Address(self.tensor, self.offset.substitute(**values))


class Statement(NamedTuple):
    kind: str  # the method of `Statements` that made it
    name: str  # of the variable that it defines
    place: Address | None = None
    formula: Expr | None = None
    integer: Index = Index()  # a number's value, or a total's count of terms


@dataclass
class Statements:
    """Each method appends a statement. Those that define a variable return it, for later formulas."""

    listed: list[Statement] = field(default_factory=list)

    def load(self, place: Address | None) -> Expr:
        """The element at a place. Without a place it is 0."""
        if place is None:
            return e.lift(0)
        return self._define(Statement("load", place.tensor.name, place))

    def total(self, place: Address, terms: Index | int) -> Expr:
        """The sum of the elements at a place that depends on `TERM`."""
        return self._define(Statement("total", "total", place, integer=as_index(terms)))

    def number(self, name: str, index: Index) -> Expr:
        return self._define(Statement("number", name, integer=index))

    def let(self, name: str, formula: Expr) -> Expr:
        """The formula as a variable, so that it is computed once."""
        return self._define(Statement("let", name, formula=formula))

    def store(self, place: Address, value: Value) -> None:
        self.listed.append(Statement("store", "stored", place, e.lift(value)))

    @property
    def places(self) -> list[Address]:
        return [statement.place for statement in self.listed if statement.place]

    @property
    def indices(self) -> list[Index]:
        """All that may depend on a launch argument."""
        return [*(place.offset for place in self.places), *(statement.integer for statement in self.listed)]

    def _define(self, statement: Statement) -> Expr:
        name = f"{statement.name}_{len(self.listed)}"
        self.listed.append(statement._replace(name=name))
        return e.variable(name)
