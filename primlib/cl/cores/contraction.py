"""A batched matrix product whose operands and output are addressed by symbolic indices."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.codegen.runtime_dims import opened, opened_epilogue, scalars
from primlib.cl.index import Bound, Index, unravel, var
from primlib.cl.plan import Tensor
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.semiring import Semiring

BATCH, M, N, K = var("batch"), var("m"), var("n"), var("k")


class Sizes(NamedTuple):
    batches: int
    m: int
    n: int
    k: int


@dataclass(frozen=True)
class Operand:
    """A matrix over `batch`, `k`, and `m` or `n`, without the terms out of bounds. Without a tensor it is all ones."""

    tensor: Tensor | None
    offset: Index = Index()  # noqa: RUF009
    bounds: tuple[Bound, ...] = ()
    _: KW_ONLY
    zero_points: Operand | None = None  # to apply as the elements are loaded
    scales: Operand | None = None

    @staticmethod
    def of(name: str, desc: MemoryDesc, coordinates: Sequence[Index], bounds: Sequence[Bound] = ()) -> Operand:
        tensor = Tensor(name, desc)
        return Operand(tensor, tensor.at(coordinates), tuple(bounds))

    @staticmethod
    def factor(
        op: Op,
        descs: Descs,
        attr: Attr,
        name: str,
        coordinates: Sequence[Index],
        bounds: Sequence[Bound] = (),
        broadcast: Collection[int] = (),
    ) -> Operand:
        """An op's argument, with its run-time dims and its quantization."""
        runtime, applied = op.runtime.get(name, ()), Dequantization.of(op, descs, attr, name)

        def place(own: Tensor | None) -> Operand | None:
            own = own and opened(own, [dim for dim in runtime if own.desc.dims[dim] > 1])
            return Operand(own, own.at(coordinates), tuple(bounds)) if own else None

        tensor = opened(Tensor(name, descs[name]), runtime, broadcast)
        zero_points, scales = place(applied.zero_points), place(applied.scales)
        return Operand(tensor, tensor.at(coordinates), tuple(bounds), zero_points=zero_points, scales=scales)

    @property
    def parts(self) -> list[Operand]:
        return [part for part in (self, self.zero_points, self.scales) if part]

    def substitute(self, **values: Index) -> Operand:
        return self._moved(values, tuple(bound.substitute(**values) for bound in self.bounds))

    def within(self, *bounds: Bound) -> Operand:
        return self._moved({}, self.bounds + bounds)

    def _moved(self, values: dict[str, Index], bounds: tuple[Bound, ...]) -> Operand:
        zero_points, scales = (part and part._moved(values, bounds) for part in (self.zero_points, self.scales))
        return Operand(self.tensor, self.offset.substitute(**values), bounds, zero_points=zero_points, scales=scales)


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
    _: KW_ONLY
    semiring: Semiring | None = None
    is_swapped: bool = False  # whether b is the semiring's first operand, and the one that has bounds
    # With run-time dims, the source is written for these sizes. No power of 2 divides one unless it divides ours.
    typical: Sizes | None = None
    may_split: bool = True  # false if run-time sizes put no bound on the partial sums

    @staticmethod
    def of(
        op: Op,
        descs: Descs,
        attr: Attr,
        sizes: Sizes,
        a: Operand,
        b: Operand,
        coordinates: Sequence[Index],
        typical: Sizes | None = None,
        may_split: bool = True,
    ) -> Contraction:
        """An op's first output, from two of its `Operand.factor`s."""
        epilogue = opened_epilogue(op, Epilogue.of(descs, attr, op.outputs[0].name, op=op, dequantizes=True))
        problem = Contraction(*sizes, a, b, epilogue, tuple(coordinates), semiring=op.parameters.get("semiring"))
        return replace(problem, typical=typical, may_split=may_split) if typical else problem

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(part.tensor for part in (*self.a.parts, *self.b.parts) if part.tensor)

    @property
    def is_integer(self) -> bool:
        """Whether the sums are exact, in s32."""
        return not self.semiring and all(
            own.tensor and not DTYPES[own.tensor.desc.dtype].is_float and not own.scales for own in (self.a, self.b)
        )

    @property
    def number(self) -> str:
        """The C type of the sums."""
        return "int" if self.is_integer else "float"

    @property
    def scalars(self) -> dict[str, int]:
        """The run-time sizes and strides in its addresses."""
        offsets = [part.offset for part in (*self.a.parts, *self.b.parts)]
        return scalars(*offsets, *(tensor.at(self.coordinates) for tensor in self.epilogue.tensors))

    @property
    def model(self) -> Contraction:
        """What the source is written for."""
        return replace(self, **self.typical._asdict()) if self.typical else self

    def oriented(self) -> Contraction:
        """The same product, transposed if that makes `n` the direction in which the output is contiguous."""
        offset, model = self.epilogue.output.at(self.coordinates), self.model
        if pitch(offset, "n", model.n) <= pitch(offset, "m", model.m):
            return self
        return replace(
            self,
            m=self.n,
            n=self.m,
            a=self.b.substitute(n=M),
            b=self.a.substitute(m=N),
            coordinates=tuple(coordinate.substitute(m=N, n=M) for coordinate in self.coordinates),
            is_swapped=not self.is_swapped,
            typical=self.typical and self.typical._replace(m=model.n, n=model.m),
        )


def pitch(offset: Index, name: str, size: int) -> float:
    """How far apart in memory the first few values of a variable lie, on average. Run-time sizes count as large."""
    origin, count = dict.fromkeys(offset.variables, 0) | dict.fromkeys(offset.arguments, 1024), min(8, size - 1)
    distance = offset.substitute(**origin | {name: count}) - offset.substitute(**origin)
    return abs(distance.constant) / count if count else math.inf


def unravel_like(number: Index, sizes: Sequence[int], strides: Sequence[int]) -> list[Index]:
    """Digits of `number` that follow memory: the one with the smallest stride runs fastest."""
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    digits = dict(zip(order, unravel(number, [sizes[axis] for axis in order])))
    return [digits[axis] for axis in range(len(sizes))]
