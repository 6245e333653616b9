"""What the tool needs to know about one primitive. Each file in `drivers` fills it in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays
from primlib.bench.options import Option, Values
from primlib.bench.problems import Problem
from primlib.dtypes import DTYPES
from primlib.errors import Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Op


class Driver:
    """`parse`, `invalid` and `op` read the command line. The rest needs only an op, wherever that came from."""

    name: ClassVar[str]
    family: ClassVar[type[Op]]  # the base of its ops
    options: ClassVar[tuple[Option, ...]]  # besides the attributes, from the outermost loop inward

    def parse(self, text: str, mb: int) -> Problem:
        """`mb` replaces the problem's batch, unless it is 0."""
        raise NotImplementedError

    def invalid(self, problem: Problem, values: Values) -> str:
        """Why benchdnn skips this combination of options as meaningless, if it does."""
        return ""

    def op(self, problem: Problem, values: Values) -> Op:
        raise NotImplementedError

    def spell(self, op: Any) -> list[str]:
        """The options and the problem that give `op` back."""
        raise NotImplementedError

    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        """Values for the op's inputs."""
        raise NotImplementedError

    def tolerance(self, op: Any, name: str, expected: np.ndarray) -> Tolerance:
        """For the output `name`, before post-ops."""
        raise NotImplementedError

    def flops(self, op: Any) -> int:
        """0 for a primitive that memory bounds."""
        return 0


def bits(mask: int, count: int) -> list[int]:
    """The set ones among the lowest `count`."""
    return [bit for bit in range(count) if mask >> bit & 1]


def tensor(dims: Sequence[int], dtype: str, tag: str, strides: Sequence[int] = ()) -> MemoryDesc:
    if dtype not in DTYPES:
        raise Unimplemented(f"the type {dtype} is not implemented")
    return MemoryDesc(dims, dtype, strides=strides) if strides else MemoryDesc(dims, dtype, tag)
