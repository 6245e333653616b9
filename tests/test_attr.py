import pickle

import numpy as np
import pytest

import primlib as pl

M = pl.MemoryDesc


def test_attributes_are_values():
    post_ops = [pl.PostEltwise("relu_dst", 0.1), pl.PostSum(2), pl.PostBinary("add", M((1, 3)))]
    attr = pl.Attr(post_ops)
    post_ops.pop()
    same = pl.Attr((pl.PostEltwise("relu_use_dst_for_bwd", np.float32(0.1)), pl.PostSum(2.0), attr.post_ops[2]))
    assert len({attr, same, pickle.loads(pickle.dumps(attr))}) == 1
    assert len({attr, pl.Attr(attr.post_ops[::-1]), pl.Attr(attr.post_ops, fpmath="tf32")}) == 3
    with pytest.raises(AttributeError):
        attr.fpmath = "any"


def test_operands_are_named_by_position_and_any_follows_dst():
    attr = pl.Attr([pl.PostEltwise("relu"), pl.PostBinary("add", M((2, 3, 4), "f16", "any"))])
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), pl.EltwiseForward(M((2, 3, 4), "f32", "acb"), algorithm="abs"), attr)
    assert list(pd.descs) == ["src", "dst", "post_op_1"]
    assert pd.descs["post_op_1"] == M((2, 3, 4), "f16", "acb")


def dispatch(op, post_op):
    return pl.dispatch(pl.Engine("cpu"), op, pl.Attr([post_op]))


MATMUL = pl.Matmul(M((2, 3)), M((3, 4)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.Attr(pl.PostSum()), "post_ops is PostSum.*; it must list"),
        (lambda: pl.Attr(["relu"]), "it must list PostEltwise"),
        (lambda: pl.Attr([pl.PostSum()] * 33), "33 entries; the limit is 32"),
        (lambda: pl.Attr(fpmath="fast"), "fpmath is 'fast'; it must be one of strict"),
        (lambda: pl.PostSum(np.nan), "scale is nan; it must be a number"),
        (lambda: pl.PostSum(1e39), "scale is 1e.39; it must be finite"),
        (lambda: pl.PostSum(10**400), "it must be finite"),
        (lambda: pl.PostSum(1, 0.5), "zero_point is 0.5; it must be an integer"),
        (lambda: pl.PostEltwise("gelu_"), "algorithm is 'gelu_'; it must be one of .*gelu_erf"),
        (lambda: pl.PostBinary("xor", M((1,))), "algorithm is 'xor'"),
        (lambda: pl.PostBinary("add", np.ones(3)), "desc has type ndarray"),
        (lambda: dispatch(MATMUL, pl.PostBinary("add", M((4,)))), r"post_op_0 has dims \(4,\); it needs the rank"),
        (lambda: dispatch(MATMUL, pl.PostBinary("add", M((2, 2)))), "each dim equal or 1"),
        (lambda: dispatch(pl.LrnForward(M((2, 3))), pl.PostSum()), "LrnForward takes none"),
    ],
)
def test_bad_attributes(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()
