"""Ops that have no kernels of their own, because each is another op on views of its arguments.

This module is how such an op describes itself. `primlib.planning.restated` turns the description into implementations.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primlib.op import Descs, Op
from primlib.primitives.views import View

AS_POST_OP = "post_op_0"  # the name for a bias in an op that takes none, and adds it as its first post-op instead


@dataclass(frozen=True)
class Restatement:
    """One way to compute an op as an inner op of the class `kind`."""

    kind: Callable[..., Op]
    arguments: Mapping[str, tuple[str, View]]  # for each argument: its inner name, and the view that gives its dims
    parameters: Mapping[str, Any] = field(default_factory=dict)  # the inner op's

    def views(self, op: Op) -> dict[str, tuple[str, View]]:
        """The part of `arguments` that `op` was given."""
        return {name: argument for name, argument in self.arguments.items() if name in op.descs}

    def op(self, descs: Descs) -> Op:
        """The inner op, from descriptors under their inner names."""
        tensors = {name: desc for name, desc in descs.items() if not name.startswith(("post_op_", "prologue_"))}
        return self.kind(**tensors, **self.parameters)


@dataclass(frozen=True)
class Restatable(Op):
    """An op that borrows the implementations of the ops that it can be restated as."""

    def restatements(self) -> Sequence[Restatement]:
        """The ways to compute this op as another, the best first."""
        raise NotImplementedError


def along_channels(ndim: int) -> View:
    """The view that gives a bias the rank of dst, with its values along dim 1."""
    spatial = [""] * (ndim - 2)
    return View("o", ("", "o", *spatial))
