"""Reduction, softmax and the norms through `functional`, and their pitfalls on every engine."""

import numpy as np
import pytest

import primlib as pl
from primlib import functional as F
from tests.support import run, small_integers

INF, NAN = np.inf, np.nan
CPU = pl.Engine("cpu")


def assert_close(got, want, atol=1e-4):
    np.testing.assert_allclose(got, np.array(want, "f4"), atol=atol, strict=True)


def test_softmax_takes_off_the_true_maximum(engine):
    rows = [[-1000, -1001, -INF], [1000, 999, -1000], [-INF] * 3, [1, NAN, 2], [INF, 0, 0]]
    assert_close(F.softmax(rows, engine=engine), [[0.7311, 0.2689, 0]] * 2 + [[NAN] * 3] * 3)
    assert_close(F.log_softmax([[0, -200, -INF]] * 2, engine=engine), [[0, -200, -INF]] * 2)


def test_a_split_softmax_has_parts_that_are_all_masked(engine):
    rows = np.full((2, 70001), -INF, "f4")
    rows[:, 5], rows[1, 60000] = -1000, NAN
    assert_close(F.softmax(rows, engine=engine), [np.arange(70001) == 5, [NAN] * 70001], 0)


def test_variance_is_taken_around_the_mean(engine):
    assert_close(F.layer_norm([30000, 30001, 30002], engine=engine), [-1.2247, 0, 1.2247])
    ramp = 30000 + np.repeat(np.arange(3, dtype="f4"), 1000)[:, None] + np.zeros(16, "f4")  # its parts' means differ
    _, mean, variance = F.batch_norm(ramp, training=True, engine=engine)
    assert_close(mean, [30001] * 16, 4e-3)
    assert_close(variance, [2 / 3] * 16, 2e-3)


@pytest.mark.parametrize("algorithm, sign", [("max", 1), ("min", -1)])
def test_extremes_keep_nan_and_infinity(engine, algorithm, sign):
    rows = sign * np.array([[1, NAN, 2, 0, 0], [0, 0, 0, 1, NAN], [-INF] * 5, [-3, -5, -4, -9, -7]], "f4")
    assert_close(F.reduce(rows, algorithm, 1, engine=engine), sign * np.array([[NAN], [NAN], [-INF], [-3]]))


def test_an_empty_input_still_writes_its_outputs(engine):
    for algorithm, want in {"sum": 0, "mul": 1, "max": -INF, "mean": NAN}.items():
        assert_close(F.reduce(np.zeros((0, 2), "f4"), algorithm, 0, engine=engine), [[want] * 2])
    src, weights = pl.MemoryDesc((0, 4, 4)), {"scale": pl.MemoryDesc((4,)), "shift": pl.MemoryDesc((4,))}
    batch = pl.PrimitiveDesc(engine, pl.BatchNormForward(src, training=True, epsilon=0, **weights))
    assert_close(run(batch, **small_integers(batch))["variance"], [0] * 4, 0)
    others = (
        pl.LayerNormForward(src, training=True, **weights),
        pl.GroupNormForward(src, training=True, groups=2, **weights),
    )
    for forward in batch.op, *others:
        pd = pl.PrimitiveDesc(engine, forward).backward("weights")
        got = run(pd, **small_integers(pd))
        assert_close([got["diff_scale"], got["diff_shift"]], np.zeros((2, 4)), 0)


def test_arguments():
    x, two = np.array([[1, 3], [5, 11]], "f4"), np.array([2, 2], "f4")
    assert_close(F.reduce(x, engine=CPU), [[20]])
    assert_close(F.reduce(x, "norm_lp_sum", -1, p=1, engine=CPU), [[4], [16]])
    assert F.reduce(x.astype("i1"), dst=pl.MemoryDesc((1, 2), "s32"), engine=CPU).tolist() == [[6, 14]]
    assert_close(F.softmax(x, 0, engine=CPU).sum(0), [1, 1])
    assert_close(F.layer_norm(x, two, two, engine=CPU), [[0, 4], [0, 4]])
    assert_close(F.group_norm(x, 1, shift=two, engine=CPU), [[1, 3], [1, 3]])
    assert_close(F.batch_norm(x, mean=two, variance=two * two, engine=CPU), (x - 2) / 2)
    assert_close(F.batch_norm(x, src_1=x / 2, relu=True, engine=CPU), [[0, 0.5], [3.5, 6.5]])
    result, variance = F.rms_norm(x, training=True, engine=CPU)
    assert_close(variance, [5, 73])
    assert_close(result, x / np.sqrt([[5], [73]]))
    with pytest.raises(pl.InvalidArgument, match="variance is missing"):
        F.batch_norm(x, mean=two, engine=CPU)


def test_the_scale_of_src_multiplies_the_result(engine):
    attr = pl.Attr(scales={"src": pl.Quant()})
    assert_close(F.softmax([[0, np.log(3), -INF]] * 2, attr=attr, src_scales=[8.0], engine=engine), [[2, 6, 0]] * 2)
