"""What the tests of attention on matrix units share."""

import numpy as np

import primlib as pl
from tests.support import run

D = pl.MemoryDesc


def attention(dtype, query, key, columns, mask=None, layout=None, **options):
    """dst is f32, so that the comparison sees any rounding of the weights."""
    descs = [D(dims, dtype, layout) for dims in (query, key, (*key[:-1], columns))]
    return pl.Attention(*descs, mask, D((*query[:-1], columns)), **options)


def check_split_keys_with_special_values(pd):
    """`pd` has 4 queries over 300 keys of 8 elements, and a mask."""
    op = pd.op
    assert "split" in pd.plan.label
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=op.descs[name].dims).astype("f2") for name in ("query", "key", "value")}
    arrays["mask"] = np.zeros((4, 300), "f4")
    arrays["mask"][0] = -np.inf  # sees no key
    arrays["mask"][1, :200] = np.finfo("f4").min  # sees nothing of the first split
    arrays["query"][2, 0] = np.nan
    arrays["value"][250, 3] = np.inf
    got = run(pd, **arrays)["dst"]
    expected = run(pl.PrimitiveDesc(pl.Engine("cpu"), op), **arrays)["dst"]
    assert not got[0].any() and np.isnan(got[2]).all() and got[3, 3] == np.inf
    np.testing.assert_allclose(got, expected, atol=1e-6)
