"""Constant weights of 4 or 8 bits, with a scale and perhaps a zero point for each group of a row's elements."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from primlib.attr import Attr, Quant
from primlib.dtypes import DTYPES, FLOATS, convert, dtype_of
from primlib.errors import InvalidArgument, check_choice, check_int, check_type
from primlib.graph.ir import Graph, Value, operands
from primlib.graph.ops.elementwise import Operand, as_indices
from primlib.graph.ops.shapes import reshape, transpose, with_rank
from primlib.graph.packed import PackedMatrix
from primlib.layout import MemoryDesc
from primlib.primitives.gather import Gather
from primlib.primitives.matmul import Matmul
from primlib.runtime.arrays import as_array

TYPES = ("s4", "u4", "s8", "u8", "f4_e2m1")
FP4_EXPONENT = 2  # the largest of f4_e2m1


@dataclass(frozen=True, eq=False)
class QuantizedValue:
    """A constant matrix (OC, IC) of 4 or 8 bits, with its scales. `linear` and `gather` take it."""

    _columns: np.ndarray | PackedMatrix  # the elements as a matmul takes them, (IC, OC)
    _quantization: dict[str, Value]  # the "scales" and the "zero_points", each (groups, OC)
    dtype: str
    group: int
    _is_transposed: bool = False
    _by_rank: dict[int, Value] = field(default_factory=dict)  # the constants that hold `_columns`

    @property
    def dims(self) -> tuple[int, ...]:
        return self._columns.shape if self._is_transposed else self._columns.shape[::-1]

    @property
    def T(self) -> QuantizedValue:
        """The transpose, which `matmul` takes as its second factor."""
        return replace(self, _is_transposed=not self._is_transposed)

    def product(self, x: Operand, bias: Operand | None = None, attr: Attr | None = None, **options: Any) -> Value:
        """`x @ self + bias`."""
        if not self._is_transposed:
            raise InvalidArgument(f"the quantized {self} is summed across its groups; use linear(x, w) or x @ w.T")
        attr = Attr() if attr is None else check_type("attr", attr, Attr)
        x = self._as_value(x)
        if x.dims[-1:] != self.dims[:1] or x.dtype not in FLOATS:
            raise InvalidArgument(f"x is {x}; the quantized weights need floats with a last dim of {self.dims[0]}")
        rank = max(2, x.ndim)
        inputs = {"src": with_rank(x, rank), "weights": self._with_rank(rank)}
        if bias is not None:
            inputs["bias"] = with_rank(self._as_value(bias), rank)
        op = Matmul(**{name: value.desc for name, value in inputs.items()}, **options)
        attr, quantization = self._quantized("weights", rank, attr)
        return reshape(x.graph.add(op, inputs | quantization, attr).result, [*x.dims[:-1], self.dims[1]])

    def rows(self, indices: Operand) -> Value:
        """The rows with these numbers, in f32. They are read from the same constant as a product of that rank."""
        if self._is_transposed:
            raise InvalidArgument(f"the quantized {self} is transposed; gather takes the rows of the original")
        indices = as_indices("indices", self._as_value(indices))
        rank = max(2, indices.ndim + 1)
        ones = [1] * (rank - 2)
        width = self.dims[1]
        inputs = {"src": self._with_rank(rank), "indices": reshape(indices, [*ones, 1, indices.size])}
        op = Gather(inputs["src"].desc, inputs["indices"].desc, MemoryDesc([*ones, width, indices.size]), axis=-1)
        attr, quantization = self._quantized("src", rank, Attr())
        columns = indices.graph.add(op, inputs | quantization, attr).result
        return reshape(transpose(columns, [*range(rank - 2), rank - 1, rank - 2]), [*indices.dims, width])

    def _as_value(self, given: Operand) -> Value:
        return operands(self._quantization["scales"], given)[1]

    def _with_rank(self, rank: int) -> Value:
        """The constant with dims of 1 in front. Its array is a view, which spares the host a transposed copy."""
        if rank not in self._by_rank:
            graph = self._quantization["scales"].graph
            view: Any = self._columns  # a packed one stands in for an array, and is unpacked when it is laid out
            is_packed = isinstance(view, PackedMatrix)
            view = view.with_rank(rank) if is_packed else np.expand_dims(view, tuple(range(rank - 2)))
            self._by_rank[rank] = Value(graph, view.shape, self.dtype)
            graph.constants[self._by_rank[rank]] = view
        return self._by_rank[rank]

    def _quantized(self, name: str, rank: int, attr: Attr) -> tuple[Attr, dict[str, Value]]:
        """The attributes in which the argument `name` has this matrix's quantization, and the inputs that they add."""
        for kind, value in self._quantization.items():
            quant = Quant(0b11 << (rank - 2), dtype=value.dtype, groups=(self.group, 1))
            attr = replace(attr, **{kind: {**getattr(attr, kind), name: quant}})  # type: ignore[arg-type]
        return attr, {f"{name}_{kind}": value for kind, value in self._quantization.items()}

    def __repr__(self) -> str:
        return f"<QuantizedValue {self.dims} {self.dtype}>"


def quantized(
    graph: Graph,
    values: ArrayLike,
    scales: ArrayLike,
    zero_points: ArrayLike | None = None,
    *,
    dtype: str = "s4",
    group: int = 32,
) -> QuantizedValue:
    """The matrix (values - zero_points) * scales.

    `values` is (OC, IC), and the others are (OC, ceil(IC / group)). The zero points have the type `dtype` too.
    """
    check_type("graph", graph, Graph)
    check_choice("dtype", dtype, TYPES)
    group = check_int("group", group, 1)
    if dtype == "f4_e2m1" and zero_points is not None:
        raise InvalidArgument("zero_points is given; only integers have them, and dtype is f4_e2m1")
    values = _matrix("values", values)
    stored = graph.constants.pop(graph.constant(values, dtype))
    return with_scales(graph, stored.T, scales, zero_points, dtype, group)


def with_scales(
    graph: Graph,
    columns: np.ndarray | PackedMatrix,
    scales: ArrayLike,
    zero_points: ArrayLike | None,
    dtype: str,
    group: int,
) -> QuantizedValue:
    """`quantized`, for the transpose of values that are known to fit `dtype` and never to change."""
    shape = columns.shape[::-1]
    needed = shape[0], -(-shape[1] // group)
    given = {"scales": scales} if zero_points is None else {"scales": scales, "zero_points": zero_points}
    quantization = {}
    for name, array in given.items():
        array = as_array(array)
        if array.shape != needed:
            raise InvalidArgument(f"{name} has shape {array.shape}; values {shape} in groups of {group} need {needed}")
        is_float = array.dtype.kind not in "biu"
        scales_dtype = dtype_of(array) if is_float and name == "scales" else "f32"
        quantization[name] = graph.constant(array.T, scales_dtype if name == "scales" else dtype)
    return QuantizedValue(columns, quantization, dtype, group)


def quantize(graph: Graph, weights: ArrayLike, dtype: str = "s4", *, group: int = 32) -> QuantizedValue:
    """The floats (OC, IC), each rounded to the nearest level of its group. The scales are f16 where that holds them.

    A signed type puts the group's largest magnitude on its lowest level. An unsigned one spans 0 and the group.
    f4_e2m1 gives MXFP4, whose scales are powers of two in e8m0.
    """
    limits = DTYPES[check_choice("dtype", dtype, TYPES)]
    group = check_int("group", group, 1)
    matrix = _matrix("weights", weights).astype(np.float32, copy=False)
    if not np.isfinite(matrix).all():
        raise InvalidArgument("weights holds NaN or infinity; only finite values can be quantized")
    starts = np.arange(0, matrix.shape[1], group)
    low = np.minimum(np.minimum.reduceat(matrix, starts, 1), 0)
    high = np.maximum(np.maximum.reduceat(matrix, starts, 1), 0)
    groups = np.arange(matrix.shape[1]) // group
    if limits.is_float:
        scales = convert(np.maximum(high, -low) / np.float32(2**FP4_EXPONENT), "e8m0")
        values = convert(matrix / scales.astype(np.float32)[:, groups], dtype)
        return quantized(graph, values, scales, dtype=dtype, group=group)
    if limits.lowest < 0:
        scales = _in_f16_if_close(np.where(high > -low, high, low) / np.float32(limits.lowest))
    else:
        scales = _in_f16_if_close(high / np.float32(limits.highest) - low / np.float32(limits.highest))
    divisors = np.where(scales == 0, 1, scales).astype(np.float32)
    zero_points = None if limits.lowest < 0 else np.rint(-low / divisors).clip(0, limits.highest).astype(np.uint8)

    levels = divisors[:, groups]
    np.rint(np.divide(matrix, levels, out=levels), out=levels)
    if zero_points is not None:
        levels += zero_points[:, groups]
    values = levels.clip(limits.lowest, limits.highest, out=levels).astype(np.int8 if limits.lowest < 0 else np.uint8)
    return quantized(graph, values, scales, zero_points, dtype=dtype, group=group)


def _matrix(name: str, given: ArrayLike) -> np.ndarray:
    array = as_array(given)
    if array.ndim != 2 or not array.size:
        raise InvalidArgument(f"{name} has shape {array.shape}; it must be (OC, IC), and not be empty")
    return array


def _in_f16_if_close(scales: np.ndarray) -> np.ndarray:
    """The scales in f16, unless one would overflow or the largest would be subnormal."""
    limits = np.finfo(np.float16)
    return convert(scales, "f16") if limits.smallest_normal <= abs(scales).max() <= limits.max else scales
