"""A contraction: a batched GEMM, C = A @ B, whose three matrices are addressed by symbolic indices.

Matmul and every direction of convolution are lowered to a contraction, and the GEMM cores of CPUs and GPUs compute it.
The matrices need not exist in memory. Each is a tensor and an `Index` that says where its element lies, as a function
of the variables `batch`, `m`, `n` and `k`:

- A matmul of 128x384 by 384x1536 has M = 128, K = 384 and N = 1536. A lies at m * 384 + k, and B at k * 1536 + n.
- A 3x3 convolution from 16 to 32 channels of a 10x10 NHWC image has M = 64 output pixels, K = 144 taps and channels,
  and N = 32. A lies at (m / 8 + k / 48) * 160 + m % 8 * 16 + k % 48, so no copy of the windows is ever made.

A dim that its descriptor marks as `varying` stays out of the offsets, and the axis that holds it is a `VaryingAxis`.

A core reads contiguity and alignment off these offsets, and so needs to know nothing of layouts or windows.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.codegen.runtime_dims import following, known_of, with_varying_operands
from primlib.cl.cores.arithmetic import Arithmetic, largest_term
from primlib.cl.index import Bound, Index, var
from primlib.cl.plan import Tensor
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.require import require

BATCH, M, N, K = var("batch"), var("m"), var("n"), var("k")
SIZE_FIELDS = {"batch": "batches", "m": "m", "n": "n", "k": "k"}  # each axis, and the field that holds its size


class Sizes(NamedTuple):
    batches: int
    m: int
    n: int
    k: int


class VaryingAxis(NamedTuple):
    """An axis of a contraction whose size is a launch argument, and what a kernel's source may know of that size."""

    name: str  # "batch", "m", "n" or "k"
    unit: int  # the size is a multiple of this: for the rows of a convolution, the pixels of one image
    bucket: int  # stands for a range of sizes when tiles are chosen; no power of 2 divides it unless it divides `unit`


@dataclass(frozen=True)
class Operand:
    """The matrix A or B. Elements out of `bounds`, such as a convolution's padding, are left out of the sums."""

    tensor: Tensor | None  # without one, every element is 1
    offset: Index = field(default_factory=Index)
    bounds: tuple[Bound, ...] = ()
    _: KW_ONLY
    zero_points: Operand | None = None  # subtracted as the elements are loaded
    scales: Operand | None = None  # applied as the elements are loaded, because they change along the sum

    @staticmethod
    def of(name: str, desc: MemoryDesc, coordinates: Sequence[Index], bounds: Sequence[Bound] = ()) -> Operand:
        tensor = Tensor(name, desc)
        return Operand(tensor, tensor.at(coordinates), tuple(bounds))

    @staticmethod
    def factor(
        op: Op, descs: Descs, attr: Attr, name: str, coordinates: Sequence[Index], bounds: Sequence[Bound] = ()
    ) -> Operand:
        """The op's argument `name` at `coordinates`, with the zero points and scales that apply as it is loaded."""
        applied = Dequantization.of(op, descs, attr, name)

        def quantization(values: Tensor | None) -> Operand | None:
            if not values:
                return None
            values = following(values, descs[name])
            return Operand(values, values.at(coordinates), tuple(bounds))

        elements = Operand.of(name, descs[name], coordinates, bounds)
        return replace(elements, zero_points=quantization(applied.zero_points), scales=quantization(applied.scales))

    @property
    def largest_term(self) -> int:
        """The largest magnitude of an integer element once its zero point, if it has one, is subtracted."""
        zero_point_dtype = self.zero_points.tensors[0].desc.dtype if self.zero_points else None
        return largest_term(self.tensors[0].desc.dtype, zero_point_dtype)

    @property
    def parts(self) -> list[Operand]:
        """The operand itself, its zero points and its scales."""
        return [part for part in (self, self.zero_points, self.scales) if part]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(part.tensor for part in self.parts if part.tensor)

    @property
    def is_plain_float(self) -> bool:
        """Whether a kernel can multiply the elements as they lie in memory, with no conversion and no test."""
        is_float = self.tensor is not None and self.tensor.desc.dtype in ("f32", "f64")
        return is_float and not self.bounds and not self.zero_points and not self.scales

    def substitute(self, **values: Index) -> Operand:
        """The operand with `values` in place of the variables that they name."""
        bounds = tuple(bound.substitute(**values) for bound in self.bounds)
        return self._changed(values, bounds)

    def with_bounds(self, bounds: Sequence[Bound]) -> Operand:
        """The operand with these bounds in place of its own."""
        return self._changed({}, tuple(bounds))

    def within(self, *bounds: Bound) -> Operand:
        """The operand with these bounds besides its own."""
        return self.with_bounds(self.bounds + bounds)

    def _changed(self, values: dict[str, Index], bounds: tuple[Bound, ...]) -> Operand:
        zero_points = self.zero_points._changed(values, bounds) if self.zero_points else None
        scales = self.scales._changed(values, bounds) if self.scales else None
        return Operand(self.tensor, self.offset.substitute(**values), bounds, zero_points=zero_points, scales=scales)


@dataclass(frozen=True)
class Contraction:
    """output[coordinates(batch, m, n)] = epilogue(sum over k of a[batch, m, k] * b[batch, k, n])."""

    batches: int
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    epilogue: Epilogue
    coordinates: tuple[Index, ...]
    _: KW_ONLY
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    varying: tuple[VaryingAxis, ...] = ()
    may_split: bool = True  # false if varying sizes put no bound on the scratch that split-K would take

    @staticmethod
    def of(
        op: Op, descs: Descs, attr: Attr, sizes: Sizes, a: Operand, b: Operand, coordinates: Sequence[Index]
    ) -> Contraction:
        """The op's first output, from two of its arguments. The epilogue applies the bias and `attr`."""
        assert a.tensor and b.tensor
        epilogue = product_epilogue(op, descs, attr)
        arithmetic = Arithmetic.of(op, descs, attr, a.tensor.name, b.tensor.name)
        return Contraction(*sizes, a, b, epilogue, tuple(coordinates), arithmetic=arithmetic)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*self.a.tensors, *self.b.tensors)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """Every tensor that a kernel of this contraction reads or writes."""
        return (*self.inputs, *self.epilogue.tensors)

    @property
    def output(self) -> Operand:
        """The matrix C."""
        return Operand(self.epilogue.output, self.epilogue.output.at(self.coordinates))

    def size(self, axis: str) -> int:
        size: int = getattr(self, SIZE_FIELDS[axis])
        return size

    def varies(self, axis: str) -> bool:
        return any(varying.name == axis for varying in self.varying)

    def unit(self, axis: str) -> int:
        """What a source may assume the axis's size to be a multiple of. For a fixed axis that is the size itself."""
        units = {varying.name: varying.unit for varying in self.varying}
        return units.get(axis, self.size(axis))

    @property
    def for_codegen(self) -> Contraction:
        """The contraction with each varying size at its bucket. A source that is written for it serves this one."""
        buckets = {SIZE_FIELDS[varying.name]: varying.bucket for varying in self.varying}
        return replace(self, **buckets) if buckets else self  # type: ignore[arg-type]

    @property
    def indices(self) -> tuple[Index, ...]:
        """The addresses that a kernel prints. A `Launch` finds the varying sizes in them."""
        bounds = [side for bound in self.a.bounds + self.b.bounds for side in bound if isinstance(side, Index)]
        return (*(part.offset for part in self.a.parts + self.b.parts), *bounds, *self.coordinates)

    @cached_property
    def known(self) -> Hashable:
        """All that a source can know of the contraction. It is the same at all sizes within the same buckets."""
        sizes = tuple(self.size(axis) for axis in SIZE_FIELDS if not self.varies(axis))
        limits = tuple(str(bound.limit) for bound in self.a.bounds + self.b.bounds)
        addresses = tuple(map(str, self.indices)), len(self.a.bounds), limits
        tensors = tuple(map(known_of, self.tensors))
        return sizes, self.varying, addresses, tensors, self.epilogue.formula, self.arithmetic

    def substitute(self, **values: Index) -> Contraction:
        """The contraction with `values` in place of the variables that they name, in all of its addresses."""
        a = self.a.substitute(**values)
        b = self.b.substitute(**values)
        return replace(self, a=a, b=b, coordinates=self.coordinates_at(**values))

    def coordinates_at(self, **values: Index) -> tuple[Index, ...]:
        """The output's coordinates, with `values` in place of the variables that they name."""
        return tuple(coordinate.substitute(**values) for coordinate in self.coordinates)

    def transposed(self) -> Contraction:
        """The same sums as the product of B's transpose by A's, in which M and N have changed places."""
        renamed = self.substitute(m=N, n=M)
        names = {"m": "n", "n": "m"}
        varying = tuple(axis._replace(name=names.get(axis.name, axis.name)) for axis in self.varying)
        arithmetic = replace(self.arithmetic, is_swapped=not self.arithmetic.is_swapped)
        return replace(renamed, m=self.n, n=self.m, a=renamed.b, b=renamed.a, arithmetic=arithmetic, varying=varying)

    def oriented(self) -> Contraction:
        """The contraction, transposed if that makes N the direction in which the output is contiguous."""
        offset = self.output.offset
        sizes = self.for_codegen
        return self if pitch(offset, "n", sizes.n) <= pitch(offset, "m", sizes.m) else self.transposed()

    def require_no_overflow(self) -> None:
        """Decline integer sums that might not fit 32 bits, given that the `wide_zero_points` are small."""
        if self.arithmetic.accumulator == "int":
            limit = int(DTYPES["s32"].highest) // (self.a.largest_term * self.b.largest_term)
            require(self.k <= limit, f"a sum has {self.k} terms; needs at most {limit} to fit s32")

    @property
    def wide_zero_points(self) -> list[Tensor]:
        """The s32 zero points of sums in 32 bits. A kernel must sum in 64 bits if one exceeds `MAX_ZERO_POINT`."""
        if self.arithmetic.accumulator != "int":
            return []
        zero_points = [operand.zero_points.tensors[0] for operand in (self.a, self.b) if operand.zero_points]
        return [tensor for tensor in zero_points if tensor.desc.dtype == "s32"]


def product_epilogue(op: Op, descs: Descs, attr: Attr) -> Epilogue:
    """The epilogue of the op's first output, for a kernel that dequantizes its operands as it loads them."""
    return with_varying_operands(Epilogue.of(descs, attr, op.outputs[0].name, op=op, dequantizes=True))


def pitch(offset: Index, name: str, size: int) -> float:
    """How far apart in memory the first few values of the variable `name` lie, on average."""
    count = min(8, size - 1)
    if not count:
        return math.inf
    origin = dict.fromkeys(offset.variables, 0)
    origin |= dict.fromkeys(offset.arguments, 1024)  # a stride that is a launch argument counts as large
    distance = offset.substitute(**origin | {name: count}) - offset.substitute(**origin)
    return abs(distance.constant) / count
