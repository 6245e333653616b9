"""Descriptors and attributes that a release pickled still load. saved/descriptors.pickle holds `descriptors()`."""

import pickle
from pathlib import Path

import numpy as np

import primlib as pl
from primlib import MemoryDesc as Desc
from primlib.cl.profiles import profile_engine
from tests.support import run, small_integers


def descriptors():
    image = Desc((2, 8, 5, 5), "f32", "aBcd8b")
    post_ops = [pl.PostEltwise("relu"), pl.PostSum(2.0), pl.PostFormula(lambda v, gate: v * gate + 1, gate=image)]
    return [
        (pl.ConvForward(image, Desc((8, 4, 3, 3), "f32", "any"), padding=1, groups=2), pl.Attr(post_ops=post_ops)),
        (pl.DeconvForward(image, Desc((3, 8, 2, 2)), strides=2), pl.Attr()),
        (pl.InnerProductForward(Desc((2, 6), strides=(9, 1)), Desc((3, 6))), pl.Attr(scales={"src": pl.Quant()})),
        (pl.Matmul(Desc((2, 3)), Desc((3, 4)), semiring="min_plus"), pl.Attr()),
        (pl.PoolForward(image, algorithm="max", kernel=2), pl.Attr()),
        (pl.BatchNormForward(image), pl.Attr()),
        (pl.Matmul(Desc((None, 3)), Desc((3, 4))), pl.Attr()),
    ]


def test_pickled_problems_load_and_run():
    saved = pickle.loads((Path(__file__).parent / "saved/descriptors.pickle").read_bytes())
    assert saved == descriptors() and repr(saved) == repr(descriptors())
    for problems in list(zip(saved, descriptors()))[:-1]:
        old, new = (pl.PrimitiveDesc(pl.Engine("cpu"), *problem) for problem in problems)
        np.testing.assert_equal(run(old, **small_integers(new)), run(new, **small_integers(new)))


def test_a_pickled_packed_layout_loads():
    saved = pickle.loads((Path(__file__).parent / "saved/packed.pickle").read_bytes())
    op = pl.ConvForward(Desc((1, 8, 8, 8), "f32", "any"), saved, padding=1, algorithm="winograd")
    assert saved.layout == "packed"
    assert pl.PrimitiveDesc(profile_engine("h100"), op).descs["weights"] == saved


def test_run_time_dims_and_numbered_sources_load():
    """saved/runtime_dims.pickle has the oldest protocol, which makes its objects in another way."""
    saved = pickle.loads((Path(__file__).parent / "saved/runtime_dims.pickle").read_bytes())
    x = Desc((2, 3))
    ops = [
        pl.Matmul(x, Desc((3, 4))).with_varying({"src": [0], "dst": [0]}),
        pl.Concat([x, Desc((2, 1))]),
        pl.Reorder(Desc((None, 3), "f16", strides=(8, 2)), Desc((None, 3), "f32", "Ab4a")),
        pl.Binary(x, Desc((1, 3)), algorithm="add"),
    ]
    assert [vars(op) for op in saved] == [vars(op) for op in ops]
    assert {type(desc) for op in saved for desc in op.descs.values()} == {Desc}
    assert saved[2].dst.at_dims((5, 3)).fixed() == Desc((5, 3), "f32", "Ab4a")
