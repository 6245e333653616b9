"""ONNX Runtime's operators on weights of 2, 4 or 8 bits, which have a scale for each block of neighbours."""

from __future__ import annotations

import numpy as np

import primlib.graph as g
from primlib.attr import Attr
from primlib.errors import InvalidArgument, check_int
from primlib.graph import QuantizedValue, Value
from primlib.graph.ops.quantized import with_scales
from primlib.graph.packed import PackedMatrix, unpacked
from primlib.interop.onnx.operators.table import Context, layer
from primlib.interop.onnx.types import storage_of
from primlib.primitives.axis import axis_in_rank, with_size

BITS = (2, 4, 8)
NARROW_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn")
INT8_ACTIVATIONS = 4  # the accuracy_level that allows them


@layer("com.microsoft.MatMulNBits", host_inputs=[1, 2, 3, 4], bits=BITS, accuracy_level=range(5), weight_prepacked=[0])
def matmul_n_bits(
    context: Context, x: Value, packed: np.ndarray, scales: np.ndarray, zero_points: np.ndarray | None = None,
    blocks: np.ndarray | None = None, bias: Value | None = None, *, K: int, N: int, block_size: int, bits: int = 4,
    accuracy_level: int = 0, weight_prepacked: int = 0,
) -> Value:  # fmt: skip
    """`blocks` is the deprecated g_idx: the block that each of the K elements of a row belongs to."""
    count = -(-check_int("K", K, 1) // check_int("block_size", block_size, 8))
    context.assume.match(x.dims[-1:], [K])
    packed = _as_rows("B", packed, N, count * block_size * bits // 8)
    scales = _as_rows("scales", scales, N, count)
    has_float_zero_points = zero_points is not None and zero_points.dtype != np.uint8
    if zero_points is not None:
        zero_points = _as_rows("zero_points", zero_points, N, count if has_float_zero_points else -(-count * bits // 8))
    if blocks is None and not has_float_zero_points:
        weights = _shared_matrix(context, packed, scales, zero_points, bits, block_size, K)
        attr = Attr(dynamic_scales=block_size) if accuracy_level == INT8_ACTIVATIONS else None
        return g.linear(x, weights, bias, attr=attr)

    # No kernel reads these two forms, so their weights become floats.
    blocks = np.arange(K) // block_size if blocks is None else blocks.ravel()[:K]
    if len(blocks) < K or not 0 <= blocks.min() <= blocks.max() < count:
        raise InvalidArgument(f"g_idx must have {K} values from 0 to {count - 1}")
    if zero_points is None:
        zero_points = np.full((N, count), 2 ** (bits - 1))
    elif not has_float_zero_points:
        zero_points = unpacked(zero_points, bits)
    floats = (unpacked(packed, bits)[:, :K] - zero_points[:, blocks].astype("f4")) * scales[:, blocks].astype("f4")
    product = x @ context.graph.constant(floats.T, x.dtype)
    return product if bias is None else product + bias


@layer("com.microsoft.GatherBlockQuantized", host_inputs=[0, 2, 3], bits=BITS)
def gather_block_quantized(
    context: Context, data: np.ndarray, indices: Value, scales: np.ndarray, zero_points: np.ndarray | None = None, *,
    bits: int = 4, block_size: int = 128, gather_axis: int = 0, quantize_axis: int = 1,
) -> Value:  # fmt: skip
    """An index that is out of range gives zeros. Bytes hold several elements each, and 4-bit types one."""
    if data.dtype.name not in ("uint8", "uint4", "int4", *NARROW_FLOATS):
        raise InvalidArgument(f"data is {data.dtype}; it must be uint8, uint4, int4, or floats of 8 or 4 bits")
    gather_axis = axis_in_rank(gather_axis, data.ndim, "gather_axis")
    quantize_axis = axis_in_rank(quantize_axis, data.ndim, "quantize_axis")
    indices = g.where(indices < 0, indices + data.shape[gather_axis], indices)
    if data.dtype.name in NARROW_FLOATS:
        if zero_points is not None:
            raise InvalidArgument(f"zero_points is given; only integers have them, and data is {data.dtype}")
        block = check_int("block_size", block_size, 0) or max(1, data.shape[quantize_axis])
        return _gather_floats(context, data, indices, scales, block, gather_axis, quantize_axis)
    check_int("block_size", block_size, 1)
    is_packed = data.dtype == np.uint8
    is_table = (data.ndim, gather_axis, quantize_axis) == (2, 0, 1)
    if is_table and is_packed:
        table = _shared_matrix(context, data, scales, zero_points, bits, block_size, data.shape[1] * 8 // bits)
        return g.gather(table, indices).astype(storage_of(scales.dtype))

    values = unpacked(data, bits) if is_packed else data.astype(np.int8)
    if is_table:
        dtype = "s4" if data.dtype.name == "int4" else "u4"
        zeros = None if zero_points is None else zero_points.astype(np.int8)
        table = g.quantized(context.graph, values, scales, zeros, dtype=dtype, group=block_size)
        return g.gather(table, indices).astype(storage_of(scales.dtype))

    # No kernel reads blocks along another axis, so such data becomes floats.
    blocks = np.arange(values.shape[quantize_axis]) // block_size
    if zero_points is None:
        zero_points = np.full(scales.shape, 2 ** (bits - 1) if is_packed else 0)
    elif is_packed:
        zero_points = unpacked(zero_points, bits)[..., : scales.shape[-1]]
    floats = (values - zero_points.astype("f4").take(blocks, quantize_axis)) * scales.take(blocks, quantize_axis)
    return g.gather(context.graph.constant(floats, storage_of(scales.dtype)), indices, gather_axis)


def _gather_floats(
    context: Context, data: np.ndarray, indices: Value, scales: np.ndarray, block: int, gather_axis: int,
    quantize_axis: int,
) -> Value:  # fmt: skip
    """The table stays narrow. Only the elements that are gathered are looked up as floats, and scaled."""
    blocks = np.arange(data.shape[quantize_axis], dtype=np.int32) // block
    needed = with_size(data.shape, quantize_axis, -(-len(blocks) // block))
    sizes = enumerate(zip(scales.shape, needed))
    if scales.ndim != data.ndim or any(
        size != need and (size != 1 or dim == quantize_axis) for dim, (size, need) in sizes
    ):
        raise InvalidArgument(f"scales has dims {scales.shape}; it needs {tuple(needed)}, or 1 on the other axes")
    graph, dtype = context.graph, storage_of(scales.dtype)
    if data.dtype.name == "float4_e2m1fn" and (data.ndim, gather_axis, quantize_axis) == (2, 0, 1):
        table = g.quantized(graph, data, np.broadcast_to(scales, needed), dtype="f4_e2m1", group=block)
        return g.gather(table, indices).astype(dtype)

    codes = g.gather(graph.constant(data.view(np.uint8)), indices, gather_axis)
    values = g.gather(graph.constant(np.arange(256, dtype=np.uint8).view(data.dtype).astype("f4")), codes)
    factors = graph.constant(np.broadcast_to(scales, needed), "f32")
    if gather_axis == quantize_axis:
        factors = g.gather(factors, g.gather(graph.constant(blocks), indices), gather_axis)
    else:
        axis = quantize_axis if quantize_axis < gather_axis else quantize_axis + indices.ndim - 1
        factors = g.gather(g.gather(factors, indices, gather_axis), blocks, axis)
    return (values * factors).astype(dtype)


def _as_rows(name: str, array: np.ndarray, rows: int, columns: int) -> np.ndarray:
    if array.size != rows * columns:
        raise InvalidArgument(f"{name} has dims {array.shape}; the attributes need {rows} rows of {columns}")
    return array.reshape(rows, columns)


def _shared_matrix(
    context: Context, packed: np.ndarray, scales: np.ndarray, zero_points: np.ndarray | None, bits: int, block: int,
    columns: int,
) -> QuantizedValue:  # fmt: skip
    """The matrix whose rows are packed into bytes. A model's embedding and its last product often share one."""
    if packed.dtype != np.uint8 or (zero_points is not None and zero_points.dtype != np.uint8):
        raise InvalidArgument("packed weights and their zero points must be uint8")
    count = -(-columns // block)
    arrays = [array for array in (packed, scales, zero_points) if array is not None]
    key = "matrix", bits, block, columns, *((array.ctypes.data, array.size, array.strides[-1]) for array in arrays)
    if key not in context.shared:
        # Without zero points, the middle level stands for 0, so the values are signed in effect.
        bias, sign = (2 ** (bits - 1), "s") if zero_points is None else (0, "u")
        values = PackedMatrix(packed, (columns, len(packed)), bits, bias)
        zeros = None if zero_points is None else unpacked(zero_points.reshape(len(packed), -1), bits)[:, :count]
        scales = _in_f16_if_exact(_as_rows("scales", scales, len(packed), count))
        matrix = with_scales(context.graph, values, scales, zeros, f"{sign}{max(4, bits)}", block)
        context.shared[key] = matrix, arrays  # which keeps their addresses from being used again
    return context.shared[key][0]


def _in_f16_if_exact(scales: np.ndarray) -> np.ndarray:
    """Scales that come from 16-bit weights often lose nothing in f16, and are a fifth of a 4-bit product's bytes."""
    with np.errstate(over="ignore"):
        narrow = scales.astype(np.float16)
    return narrow if np.array_equal(narrow, scales) else scales
