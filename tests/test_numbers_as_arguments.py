"""`execute` takes a Python number for a single scale or zero point."""

import numpy as np
import pytest

import primlib as pl

STORED = np.uint8([[130, 120], [0, 255]])


def dequantize(engine, rows=2, **quant):
    attr = pl.Attr(scales={"src": pl.Quant(**quant)}, zero_points={"src": pl.Quant(dtype="u8")})
    op = pl.Reorder(pl.MemoryDesc((rows, 2), "u8"), pl.MemoryDesc((rows, 2)))
    primitive, stream = pl.Primitive(pl.PrimitiveDesc(engine, op, attr)), pl.Stream(engine)

    def enqueue(scale, zero_point):
        src, dst = pl.Memory.from_numpy(STORED, engine), pl.Memory(pl.MemoryDesc((2, 2)), engine)
        primitive.execute(stream, src=src, dst=dst, src_scales=scale, src_zero_points=zero_point)
        return dst

    return enqueue


@pytest.mark.parametrize("rows", [2, pl.Dim("rows")])
def test_each_execution_has_its_own_numbers(engine, rows):
    enqueue = dequantize(engine, rows)
    numbers = [(0.5, 128), (0.5, 128), (2, 0), (np.float32(0.25), np.uint8(255))]
    results = [enqueue(*pair) for pair in numbers]
    for result, (scale, zero_point) in zip(results, numbers):
        np.testing.assert_array_equal(result.to_numpy(), (STORED.astype("f4") - zero_point) * scale)


@pytest.mark.parametrize(
    ("scale", "zero_point", "message"),
    [
        (1, 256, "src_zero_points is 256; it must be at most 255"),
        (1, 0.5, "src_zero_points is 0.5; it must be an integer"),
        (True, 0, "src_scales is True; it must be a number"),
        (1e39, 0, "src_scales is 1e.39; it must be finite"),
        ("1", 0, "src_scales has type str; it must be Memory"),
    ],
)
def test_a_number_that_does_not_fit_is_named(scale, zero_point, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        dequantize(pl.Engine("cpu"))(scale, zero_point)


def test_several_scales_need_a_memory():
    with pytest.raises(pl.InvalidArgument, match="src_scales has type float; it must be Memory"):
        dequantize(pl.Engine("cpu"), mask=1)(0.5, 0)
