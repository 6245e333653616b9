import dataclasses
import math
import pickle

import pytest

import primlib as pl
from primlib import expr as e

D = pl.MemoryDesc
X, INDICES, STATE = D((2, 6, 3)), D((1, 4, 1), "s32"), D((2,), "s32")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.Map(X, formula=1), "srcs has type MemoryDesc"),
        (lambda: pl.Map([X, None], formula=1), "src_1 has type NoneType"),
        (lambda: pl.Map([], formula=1), "a fill needs a dst"),
        (lambda: pl.Map([X], D((2, 1, 3)), formula=1), r"src_0 has dims \(2, 6, 3\)"),
        (lambda: pl.Map([X], formula=lambda a, b: a), "must take 1 values"),
        (lambda: pl.Map([X], formula=lambda a: a if a > 0 else 0), "no truth value"),
        (lambda: pl.Map([X], formula=math.sin), "formula is <built-in function sin>; .* operations of primlib.expr"),
        (lambda: pl.Map([X], formula=e.variable("x")), "formula reads 'x'"),
        (lambda: pl.Map([X, X], formula=lambda a, b: a == b), "use equal"),
        (lambda: pl.Map([X], formula=lambda a: None), "holds a NoneType"),
        (lambda: pl.Map([X], formula=lambda a: e.exp(a, a)), "no operation 'exp' of 2"),
        (lambda: pl.Binary(X, D((2, 5, 3)), algorithm="add"), r"src_1 has dims \(2, 5, 3\)"),
        (lambda: pl.Binary(X, D((3,)), algorithm="add"), "one rank"),
        (lambda: pl.Binary(X, X, algorithm="select"), "takes a condition"),
        (lambda: pl.Binary(X, X, src_2=X, algorithm="add"), "only select"),
        (lambda: pl.Sum([]), "srcs is empty"),
        (lambda: pl.Sum([X, D((1, 6, 3))]), "src_1 has dims"),
        (lambda: pl.Sum([X, X], scales=[1]), r"scales is \[1\]; .* each of the 2 sources"),
        (lambda: pl.Concat([X, D((3, 6, 3))]), "only along axis 1"),
        (lambda: pl.Concat([X], axis=3), "axis is 3"),
        (lambda: pl.PreluForward(X, D((6,))), "weights has dims"),
        (lambda: pl.ShuffleForward(X, group_size=4), "must divide axis 1"),
        (lambda: pl.ShuffleForward(X, D(X.dims, "f16"), group_size=2), "the type of src"),
        (lambda: pl.ResamplingForward(X, D((2, 5, 3))), "batch and channels"),
        (lambda: pl.ResamplingForward(X, D((2, 6, 2**30))), "each spatial size"),
        (lambda: pl.ResamplingForward(D((2, 6, 0)), X), "may be empty only if dst"),
        (lambda: pl.Gather(X, D(INDICES.dims), axis=1), "must be s32"),
        (lambda: pl.Gather(X, INDICES), "indices has dims"),
        (lambda: pl.GatherBackward(D(X.dims, "s8"), INDICES, axis=1), "floating-point"),
        (lambda: pl.Pad(X, padding=-2), "crop no more"),
        (lambda: pl.Pad(X, padding=[1, 2]), r"padding is \[1, 2\]; .* each of the 3 dims"),
        (lambda: pl.Pad(X, padding=2**40), "padding is .* past the limit"),
        (lambda: pl.Pad(X, interior=-1), "interior is -1"),
        (lambda: pl.Pad(X, flip=[2, -1]), "only once"),
        (lambda: pl.Random(D((3,), "s32"), X), "two s32"),
        (lambda: pl.Random(STATE, INDICES), "floating-point"),
    ],
)
def test_bad_problems_are_named(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()


@pytest.mark.parametrize(
    "op",
    [
        pl.Map([X, D((1, 6, 1), "f32", "any")], formula=lambda a, b: a * b + 0.1),
        pl.Binary(X, X, src_2=X, algorithm="select"),
        pl.Sum([X, X], scales=0.1),
        pl.Concat([X, X], axis=-1),
        pl.Pad(X, padding=[0, (1, -1), 2], interior=1, flip=[-1], value=-0.0),
        pl.Random(STATE, X, STATE, sequence=3),
    ],
    ids=lambda op: type(op).__name__,
)
def test_an_op_is_a_value(op):
    assert len({op, dataclasses.replace(op), pickle.loads(pickle.dumps(op))}) == 1


def test_dst_lies_like_the_largest_source_that_is_no_broadcast_view():
    view, full = D(X.dims, strides=(0, 1, 0)), X.with_layout("acb")
    op = pl.Map([D((1, 6, 1)), view, full, X.with_layout("any")], formula=0)
    assert op.dst == op.srcs[3] == full
    assert pl.Sum([X.with_layout("any")]).with_descs({"src_0": X}).srcs == (X,)
