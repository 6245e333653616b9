"""A batched matrix product whose operands and output are addressed by symbolic indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Bound, Index, unravel, var
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc

BATCH, M, N, K = var("batch"), var("m"), var("n"), var("k")


@dataclass(frozen=True)
class Operand:
    """A matrix over `batch`, `k`, and `m` or `n`. It is 0 out of bounds. Without a tensor it is all ones."""

    tensor: Tensor | None
    offset: Index = Index()  # noqa: RUF009
    bounds: tuple[Bound, ...] = ()

    @staticmethod
    def of(name: str, desc: MemoryDesc, coordinates: Sequence[Index], bounds: Sequence[Bound] = ()) -> Operand:
        tensor = Tensor(name, desc)
        return Operand(tensor, tensor.at(coordinates), tuple(bounds))

    def substitute(self, **values: Index) -> Operand:
        bounds = tuple(bound.substitute(**values) for bound in self.bounds)
        return Operand(self.tensor, self.offset.substitute(**values), bounds)


@dataclass(frozen=True)
class Contraction:
    """output[coordinates(batch, m, n)] = epilogue(sum over k of a[batch, m, k] * b[batch, n, k])."""

    batches: int
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    epilogue: Epilogue
    coordinates: tuple[Index, ...]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(operand.tensor for operand in (self.a, self.b) if operand.tensor)

    def oriented(self) -> Contraction:
        """The same product, transposed if that makes `n` the direction in which the output is contiguous."""
        offset = self.epilogue.output.at(self.coordinates)
        if pitch(offset, "n", self.n) <= pitch(offset, "m", self.m):
            return self
        a, b = self.b.substitute(n=M), self.a.substitute(m=N)
        coordinates = tuple(coordinate.substitute(m=N, n=M) for coordinate in self.coordinates)
        return replace(self, m=self.n, n=self.m, a=a, b=b, coordinates=coordinates)


def pitch(offset: Index, name: str, size: int) -> float:
    """How far apart in memory the first few values of a variable lie, on average."""
    origin, count = dict.fromkeys(offset.variables, 0), min(8, size - 1)
    distance = offset.substitute(**origin | {name: count}) - offset.substitute(**origin)
    return abs(distance.constant) / count if count else math.inf


def unravel_like(number: Index, sizes: Sequence[int], strides: Sequence[int]) -> list[Index]:
    """Digits of `number` that follow memory: the one with the smallest stride runs fastest."""
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    digits = dict(zip(order, unravel(number, [sizes[axis] for axis in order])))
    return [digits[axis] for axis in range(len(sizes))]
