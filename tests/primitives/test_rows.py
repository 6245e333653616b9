import dataclasses
import pickle

import pytest
from hypothesis import given, settings

import primlib as pl
from primlib.bench.parse.grammar import expand
from tests import row_strategies

D = pl.MemoryDesc
X, C, BYTES = D((2, 6, 5)), D((6,)), D((2, 6, 5), "s8")


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: pl.Reduction(X), "axes and dst are both missing"),
        (lambda: pl.Reduction(X, X), "with some set to 1"),
        (lambda: pl.Reduction(X, D((2, 1))), r"dst has dims \(2, 1\)"),
        (lambda: pl.Reduction(X, D((1, 3, 5))), r"need \(1, 6, 5\)"),
        (lambda: pl.Reduction(X, D((2, 1, 5)), axes=[0]), r"need \(1, 6, 5\)"),
        (lambda: pl.Reduction(X, axes=[1, -2]), "only once"),
        (lambda: pl.Reduction(X, axes=[]), "at least one axis"),
        (lambda: pl.Reduction(X, axes=3), "axes is 3"),
        (lambda: pl.Reduction(X, axes=0, algorithm="median"), "algorithm is 'median'"),
        (lambda: pl.Reduction(X, axes=0, algorithm="norm_lp_sum", p=0.5), "p is 0.5"),
        (lambda: pl.Reduction(BYTES, axes=0, algorithm="norm_lp_sum"), "src is s8"),
        (lambda: pl.Reduction(BYTES, axes=0), "integer inputs need a dst"),
        (lambda: pl.SoftmaxForward(X, axis=-4), "axis is -4"),
        (lambda: pl.SoftmaxForward(X, algorithm="log"), "algorithm is 'log'"),
        (lambda: pl.SoftmaxForward(X, C), "dst has dims"),
        (lambda: pl.SoftmaxBackward(BYTES), "dst is s8"),
        (lambda: pl.SoftmaxForward(X).backward("weights"), "kind is 'weights'"),
        (lambda: pl.BatchNormForward(C), "rank 1"),
        (lambda: pl.BatchNormForward(X, scale=D((5,))), r"scale has dims \(5,\)"),
        (lambda: pl.LayerNormForward(X, shift=C), r"shift has dims \(6,\)"),
        (lambda: pl.BatchNormForward(X, epsilon=-1), "epsilon is -1"),
        (lambda: pl.BatchNormForward(X, training=1), "training is 1; it must be True or False"),
        (lambda: pl.BatchNormForward(X, mean=C, variance=C), "needs global_stats=True"),
        (lambda: pl.BatchNormForward(X, mean=D((6,), "f16"), training=True), "mean is f16"),
        (lambda: pl.BatchNormForward(X, src_1=X), "needs relu=True"),
        (lambda: pl.BatchNormForward(X).backward("data"), "needs the statistics"),
        (lambda: pl.BatchNormForward(X, global_stats=True, relu=True).backward("data"), "needs the workspace"),
        (lambda: pl.BatchNormForward(X, training=True).backward("weights"), "if there is a scale or a shift"),
        (lambda: pl.BatchNormBackward(X, diff_scale=C), "scale is missing"),
        (lambda: pl.BatchNormBackward(BYTES), "src is s8"),
        (lambda: pl.LayerNormForward(X, mean=D((2, 6)), rms=True, training=True), "with rms=True there is none"),
        (lambda: pl.GroupNormForward(X, groups=4), "must divide the 6 channels"),
        (lambda: pl.GroupNormForward(X, groups=0), "groups is 0"),
    ],
)
def test_invalid(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()


def test_statistics_are_inputs_outputs_or_absent():
    def outputs(**flags):
        op = pl.GroupNormForward(X, groups=3, **flags)
        return [each.name for each in op.outputs], op.variance and op.variance.dims

    assert outputs() == (["dst"], None)
    assert outputs(training=True) == (["dst", "mean", "variance"], (2, 3))
    assert outputs(training=True, global_stats=True) == (["dst"], (2, 3))


def test_axes_and_dst_say_the_same():
    assert pl.Reduction(X, axes=(-1, 0)) == pl.Reduction(X, D((1, 6, 1)))


@settings(max_examples=100)
@given(row_strategies.problems(("abx", "axb", "aBx8b")))
def test_an_op_survives_rebuilding_pickling_and_spelling(op):
    assert dataclasses.replace(op) == pickle.loads(pickle.dumps(op)) == op
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), op)
    (case,) = expand(pd.bench_args())
    assert case.op.with_descs(pd.descs) == op.with_descs(pd.descs)
