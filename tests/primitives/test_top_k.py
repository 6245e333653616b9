"""Top-k: the reference against PyTorch, and the kernels against the reference."""

import numpy as np
import pytest
import torch

import primlib as pl
from tests.support import check, run

D = pl.MemoryDesc


def awkward(dims):
    """Many ties, both zeros, infinities and a few NaNs."""
    rng = np.random.default_rng(0)
    values = rng.integers(-40, 41, dims).astype("f4")
    for special in np.nan, np.inf, -np.inf, -0.0:
        values.flat[rng.integers(0, values.size, 6)] = special
    return values


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_reference_agrees_with_pytorch(largest, axis):
    src = awkward((20, 30))
    got = run(pl.PrimitiveDesc(pl.Engine("cpu"), pl.TopK(D(src.shape), k=15, axis=axis, largest=largest)), src=src)
    np.testing.assert_array_equal(got["dst"], torch.tensor(src).topk(15, axis, largest).values)
    order = torch.tensor(src).sort(dim=axis, descending=largest, stable=True).indices
    np.testing.assert_array_equal(got["indices"], order.narrow(axis, 0, 15))


@pytest.mark.parametrize(("dtype", "largest"), [("f32", True), ("f16", False)])
def test_fast_kernels(opencl, dtype, largest):
    for k in 1, 40, 256:
        pd = pl.PrimitiveDesc(opencl, pl.TopK(D((1, 261), dtype), k=k, largest=largest))
        assert not pd.is_generic
        check(pd, src=awkward((1, 261)))
        check(pd, src=np.arange(261.0)[None])


def test_the_generic_kernel_sorts_whole_rows_of_large_integers(opencl):
    src = 2**60 + np.random.default_rng(0).integers(0, 9, (3, 11, 5))
    got = run(pl.PrimitiveDesc(opencl, pl.TopK(D(src.shape, "s64"), k=11, axis=1)), src=src)
    np.testing.assert_array_equal(got["indices"], np.argsort(-src, 1, kind="stable"))
    np.testing.assert_array_equal(got["dst"], -np.sort(-src, 1))


def test_k_must_not_exceed_the_row():
    with pytest.raises(pl.InvalidArgument, match="src has 4 elements on axis 1; it needs from k = 5"):
        pl.TopK(D((2, 4)), k=5)
