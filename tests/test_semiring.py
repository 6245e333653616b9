"""Semirings: the reference against SciPy and NumPy, and the generic kernels against the reference."""

import math
import pickle

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

import primlib as pl
from tests.support import check, run

M = pl.MemoryDesc
ORACLES = {
    "plus_times": lambda a, b: a @ b,
    "min_plus": lambda a, b: (a[..., None] + b).min(1),
    "max_plus": lambda a, b: (a[..., None] + b).max(1),
    "max_times": lambda a, b: (a[..., None] * b).max(1),
    "or_and": lambda a, b: a.astype(bool) @ b.astype(bool),
    "squared_distance": lambda a, b: cdist(a, b.T, "sqeuclidean"),
    "absolute_distance": lambda a, b: cdist(a, b.T, "cityblock"),
}
BOTTLENECK = pl.Semiring(pl.expr.maximum, pl.expr.minimum, -math.inf)


@pytest.mark.parametrize("name", ORACLES)
def test_the_reference(name):
    a, b = (np.random.default_rng(1).integers(-2, 2, dims).astype("f4") for dims in [(9, 2), (2, 7)])
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), pl.Matmul(M(a.shape), M(b.shape), semiring=name))
    np.testing.assert_array_equal(run(pd, src=a, weights=b)["dst"], ORACLES[name](a, b))


def test_dilation_skips_the_padding(engine):
    rng = np.random.default_rng(0)
    image, shape = rng.integers(-20, -10, (7, 9)).astype("f4"), rng.integers(0, 4, (3, 3)).astype("f4")
    op = pl.ConvForward(M((1, 1, 7, 9)), M((1, 1, 3, 3)), padding=1, semiring="max_plus")
    got = run(pl.PrimitiveDesc(engine, op), src=image[None, None], weights=shape[None, None, ::-1, ::-1])
    np.testing.assert_array_equal(
        got["dst"][0, 0], ndimage.grey_dilation(image, structure=shape, mode="constant", cval=-np.inf)
    )


@pytest.mark.parametrize("semiring", ["squared_distance", BOTTLENECK])
def test_the_generic_kernels(cpu_family, semiring):
    matmul = pl.Matmul(M((5, 70), "s8"), M((70, 3)), M((1, 3)), M((5, 3)), semiring=semiring)
    check(pl.PrimitiveDesc(cpu_family, matmul, impl="cl:matmul:ref"))
    conv = pl.ConvForward(M((2, 4, 6)), M((6, 2, 3)), padding=3, groups=2, semiring=semiring)
    check(pl.PrimitiveDesc(cpu_family, conv, impl="cl:conv:ref"))


def test_nan_propagates_and_no_terms_give_the_identity(engine):
    for a, expected in ([[1, np.nan, 0]], np.nan), (np.zeros((1, 0)), np.inf):
        b = np.ones(np.shape(a)[::-1])
        pd = pl.PrimitiveDesc(engine, pl.Matmul(M(np.shape(a)), M(b.shape), semiring="min_plus"))
        np.testing.assert_array_equal(run(pd, src=a, weights=b)["dst"], [[expected]])


def test_quantization_gradients_and_winograd_decline(cpu_family):
    op = pl.ConvForward(M((1, 16, 8, 8)), M((16, 16, 3, 3)), semiring="min_plus")
    with pytest.raises(pl.Unimplemented, match="min_plus; scales need"):
        pl.PrimitiveDesc(cpu_family, op, pl.Attr(scales={"src": pl.Quant()}))
    with pytest.raises(pl.Unimplemented, match="min_plus; gradients need"):
        pl.PrimitiveDesc(cpu_family, op).backward()
    with pytest.raises(pl.Unimplemented, match="winograd"):
        pl.PrimitiveDesc(cpu_family, pl.ConvForward(op.src, op.weights, semiring="min_plus", algorithm="winograd"))


def test_a_users_semiring_is_a_value():
    assert len({BOTTLENECK, pickle.loads(pickle.dumps(BOTTLENECK))}) == 1
    with pytest.raises(pl.InvalidArgument, match="merge cannot be traced on a, b"):
        pl.Semiring(min, max, 0)
    with pytest.raises(pl.InvalidArgument, match="semiring is 'tropical'; it must be one of plus_times, min_plus"):
        pl.Matmul(M((1, 1)), M((1, 1)), semiring="tropical")


@pytest.mark.parametrize(("dtype", "expected"), [("f64", 1), ("f32", 0)])
def test_constants_have_the_precision_of_the_problem(dtype, expected):
    counting = pl.Semiring(lambda a, b: a + b, lambda a, b: a * b > 0.1, 0)
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), pl.Matmul(M((1, 1), dtype), M((1, 1), dtype), semiring=counting))
    assert run(pd, src=np.float32([[0.1]]), weights=[[1]])["dst"] == expected
