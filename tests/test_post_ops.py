"""The post-ops with more than a formula's worth of rules, against literal values and PyTorch."""

import numpy as np
import pytest
import torch

import primlib as pl
from tests.support import run

M = pl.MemoryDesc
X = np.float32([[-2, 0.1, 3], [4, -5, np.nan]])


def apply(engine, post_op, dtype="f32", src=X, **arrays):
    pd = pl.PrimitiveDesc(engine, pl.Reorder(M(src.shape), M(src.shape, dtype)), pl.Attr([post_op]))
    return run(pd, src=src, **arrays)["dst"]


def test_prelu(engine):
    weights = np.float32([0.5, 2, 3])
    got = apply(engine, pl.PostPrelu(M((1, 3))), post_op_0=weights[None])
    np.testing.assert_array_equal(got, torch.prelu(torch.tensor(X), torch.tensor(weights)))


def test_select(engine):
    post_op = pl.PostBinary("select", M((1, 1)), condition=M((1, 3), "s8"))
    got = apply(engine, post_op, post_op_0=[[9]], post_op_0_condition=[[-1, 1, 0]])
    np.testing.assert_array_equal(got, np.where([True, True, False], X, 9))


def test_a_sum_reads_dst_as_its_own_type(engine):
    zeros = np.zeros((2,), "f4")
    assert apply(engine, pl.PostSum(0.5, dtype="u8"), "s8", zeros, dst=[-56, 10]).tolist() == [100, 5]
    assert apply(engine, pl.PostSum(-1, dtype="s8"), "u8", zeros, dst=[200, 10]).tolist() == [56, 0]


def test_a_users_formula_may_name_an_operand_like_a_keyword(engine):
    post_op = pl.PostFormula(lambda v, kernel: pl.expr.where(v > 0.1, v * kernel, -1), kernel=M((2, 1)))
    got = apply(engine, post_op, post_op_0_kernel=[[2], [3]])
    assert got.tolist() == [[-1, -1, 6], [12, -1, -1]]


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: pl.PostFormula(lambda v: max(v, 0)), "function cannot be traced on value: .* use where"),
        (lambda: pl.PostFormula(lambda v, w: v), "function cannot be traced on value"),
        (lambda: pl.PostFormula(pl.expr.variable("src")), "function reads 'src'; it may only read value"),
        (lambda: pl.PostFormula(lambda v, **_: v, **{"a;b": M((1,))}), "an operand is named 'a;b'"),
        (lambda: pl.PostFormula(lambda v: pl.expr.Expr("sinc", (v,))), "no operation 'sinc'"),
        (lambda: pl.PostFormula(lambda v: v + 10**400), "within the range of f64"),
        (lambda: pl.PostBinary("select", M((1,))), "condition has type NoneType"),
        (lambda: pl.PostBinary("add", M((1,)), M((1,))), "only select takes one"),
        (lambda: apply(pl.Engine("cpu"), pl.PostSum(dtype="u8")), "dst must be s8 or u8, not f32"),
        (lambda: apply(pl.Engine("cpu"), pl.PostPrelu(M((3,)))), "post_op_0 has dims"),
    ],
)
def test_a_bad_post_op_is_named(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()


def test_a_formulas_constants_have_the_precision_of_the_problem(engine):
    post_op, x = pl.PostFormula(lambda v: pl.expr.where(v > 0.1, v + 0.1, 0)), np.float32([0.1, 1])
    assert apply(engine, post_op, "f64", x).tolist() == [float(x[0]) + 0.1, 1.1]
    assert apply(pl.Engine("cpu"), post_op, "f32", x)[0] == 0
