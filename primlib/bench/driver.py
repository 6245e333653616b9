"""What the tool needs to know about one primitive. Each file in `drivers` fills it in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays
from primlib.bench.parse.options import Option, Values
from primlib.bench.parse.problems import Problem, parse_dims
from primlib.dtypes import DTYPES
from primlib.errors import Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Op


class Driver:
    """`parse`, `invalid` and `op` read the command line. The rest needs only an op, wherever that came from."""

    name: ClassVar[str]
    family: ClassVar[type[Op]]  # the base of its ops
    example = ""  # a problem, for --help and for errors
    tensors: ClassVar[int | None] = 1  # how many lists of dims a problem has; None for any number
    options: ClassVar[tuple[Option, ...]]  # besides the attributes, from the outermost loop inward

    def parse(self, text: str, mb: int) -> Problem:
        """`mb` replaces the problem's batch, unless it is 0."""
        return parse_dims(text, mb, self.tensors)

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


def to_mask(dims: Iterable[int]) -> int:
    return sum(1 << dim for dim in dims)


def in_place_fault(values: Values, types: tuple[str, str], tags: tuple[str, str | None]) -> str:
    """Why benchdnn calls a case invalid that runs in place with these types and tags of src and dst."""
    differ = types[0] != types[1] or tags[1] not in (tags[0], "any")
    return "in place with another type or tag for dst" if values["inplace"] and differ else ""


def tensor(dims: Sequence[int], dtype: str, tag: str, strides: Sequence[int] = ()) -> MemoryDesc:
    if dtype not in DTYPES:
        raise Unimplemented(f"the type {dtype} is not implemented")
    return MemoryDesc(dims, dtype, strides=strides) if strides else MemoryDesc(dims, dtype, tag)
