"""Ops that have no kernels of their own, because each is a sequence of other ops.

This module is how such an op describes itself. `primlib.planning.composed` turns the description into implementations.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlib.attr import Attr
from primlib.op import Op


class Link(NamedTuple):
    """One op of the sequence."""

    op: Op
    attr: Attr
    # The outer name of each argument that has another there. One that the outer op does not have is a temporary.
    names: Mapping[str, str]


@dataclass(frozen=True)
class Composed(Op):
    """An op that runs as a chain of others. It has an implementation for each of those of the first."""

    def links(self, attr: Attr) -> Sequence[Link]:
        """The ops in their order, each with its share of `attr`. An "any" takes the layout that an earlier op chose."""
        raise NotImplementedError
