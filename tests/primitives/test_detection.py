"""The primitives for boxes. tests/interop compares their references with ONNX Runtime."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, run

D = pl.MemoryDesc


def test_suppression_keeps_the_first_of_overlapping_boxes(engine):
    boxes = [[[0, 0, 2, 2], [2, 2, 0, 1], [5, 5, 6, 6], [1, 1, 1, 1]]]  # the second is half of the first
    order = [[[0, 1, 2, 3], [1, 0, -1, 2], [3, 2, 9, 0]]]
    pd = pl.PrimitiveDesc(engine, pl.NonMaxSuppression(D((1, 4, 4)), D((1, 3, 4), "s32")))

    def kept(threshold, limit):
        arrays = {"boxes": boxes, "order": order, "threshold": [threshold], "limit": [limit]}
        return run(pd, **{name: np.array(values) for name, values in arrays.items()})["dst"][0].tolist()

    assert kept(0.4, 9) == [[0, 2, 3, -1], [1, -1, -1, -1], [3, 2, -1, -1]]
    assert kept(0.5, 2) == [[0, 1, -1, -1], [1, 0, -1, -1], [3, 2, -1, -1]]
    assert kept(0.5, -1) == [[-1] * 4] * 3


@pytest.mark.parametrize("options", [{}, {"algorithm": "max", "samples": 2, "half_pixel": False, "scale": 0.5}])
def test_regions_that_leave_the_image_or_are_not_numbers(cpu_family, options):
    regions = [[0.3, 0.1, 5.2, 4.4], [-7.1, 2.2, 3.3, 30.1], [4.1, 4.1, 1.2, 1.2], [np.nan, 0, 1, 1], [0, 0, 1, 1]]
    op = pl.RoiAlign(D((2, 3, 6, 7), "f32", "acdb"), D((5, 4)), bins=(2, 3), **options)
    arrays = {"regions": np.float32(regions), "images": np.array([0, 1, 1, 0, 2])}
    check(pl.PrimitiveDesc(cpu_family, op), rtol=1e-5, atol=1e-5, **arrays)


def test_errors():
    with pytest.raises(pl.InvalidArgument, match=r"boxes has dims \(1, 5, 4\); the other arguments need \(1, 4, 4\)"):
        pl.NonMaxSuppression(D((1, 5, 4)), D((1, 3, 4), "s32"))
    with pytest.raises(pl.InvalidArgument, match="order is f32; it must be s32"):
        pl.NonMaxSuppression(D((1, 4, 4)), D((1, 3, 4)))
    with pytest.raises(pl.InvalidArgument, match="bins is 7; it must be the numbers of rows and of columns"):
        pl.RoiAlign(D((2, 3, 6, 7)), D((5, 4)), bins=7)
