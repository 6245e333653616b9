"""Descriptors with dims of None."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlib as pl

M = pl.MemoryDesc


def execute(primitive, dims, stream=None, **arrays):
    engine, descs = primitive.pd.engine, primitive.pd.descs
    memories = {
        name: pl.Memory.from_numpy(array, engine, M(np.shape(array), descs[name].dtype, descs[name].layout))
        for name, array in arrays.items()
    }
    dst = pl.Memory(M(dims, descs["dst"].dtype, descs["dst"].layout), engine)
    primitive.execute(stream or pl.Stream(engine), dst=dst, **memories)
    return dst.to_numpy()


def test_threads_choose_rows_at_run_time_with_weights_in_the_kernels_layout(engine):
    op = pl.Matmul(M((None, 20)), M((20, 24), layout="any"))
    pd = pl.PrimitiveDesc(engine, op, pl.Attr([pl.PostBinary("add", M((None, 1)))]))
    assert pd.descs["dst"] == M((None, 24)) and not pd.descs["weights"].is_any
    primitive, shared = pl.Primitive(pd), pl.Stream(engine)

    def work(seed):
        rng = np.random.default_rng(seed)
        for rows in rng.permutation([5, 0, 131] * 4):
            a, b, c = (rng.integers(-4, 5, dims) for dims in [(rows, 20), (20, 24), (rows, 1)])
            got = execute(primitive, (rows, 24), shared if seed % 2 else None, src=a, weights=b, post_op_0=c)
            np.testing.assert_array_equal(got, a @ b + c)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_reorder_with_scales_along_a_run_time_dim(engine):
    op = pl.Reorder(M((None, None), "s8"), M((None, None), "f32", "ba"))
    primitive = pl.Primitive(pl.PrimitiveDesc(engine, op, pl.Attr(scales={"src": pl.Quant(2)})))
    for dims in (3, 4), (1, 7):
        x, scales = np.arange(np.prod(dims)).reshape(dims), np.arange(dims[1]) / 2
        np.testing.assert_array_equal(execute(primitive, dims, src=x, src_scales=scales), x * scales)


@pytest.mark.parametrize(
    "src, weights, dst, message",
    [
        (M((2, 3)), M((4, 5)), M((2, 5)), r"weights \(4, 5\) has 4 rows; it needs 3"),
        (M((2, 3)), M((3, 5)), M((1, 5)), r"dst has dims \(1, 5\); the other arguments need \(2, 5\)"),
        (M((2, 3)), M((3, 6)), M((2, 5)), "weights is 3x6:f32:ab; the primitive needs 3x5"),
        (M((2, 3), layout="ba"), M((3, 5)), M((2, 5)), "src is 2x3:f32:ba; the primitive needs 2x3:f32:ab"),
        (M((6,)), M((3, 5)), M((2, 5)), "src is 6:f32:a; the primitive needs NonexNone"),
    ],
)
def test_memories_that_do_not_fit_are_refused(src, weights, dst, message):
    engine = pl.Engine("cpu")
    primitive = pl.Primitive(pl.PrimitiveDesc(engine, pl.Matmul(M((None, None)), M((None, 5)))))
    memories = {name: pl.Memory(desc, engine) for name, desc in {"src": src, "weights": weights, "dst": dst}.items()}
    with pytest.raises(pl.InvalidArgument, match=message):
        primitive.execute(pl.Stream(engine), **memories)


def test_fixed_strides_must_hold_the_run_time_size():
    engine = pl.Engine("cpu")
    primitive = pl.Primitive(pl.PrimitiveDesc(engine, pl.Reorder(M((2, None)), M((2, None), strides=(4, 1)))))
    memories = {"src": pl.Memory(M((2, 5)), engine), "dst": pl.Memory(M((2, 5), strides=(4, 1)), engine)}
    with pytest.raises(pl.InvalidArgument, match="must not overlap"):
        primitive.execute(pl.Stream(engine), **memories)


def test_such_a_descriptor_is_a_value_without_a_size():
    desc = M((None, 3), "f16", "ba")
    assert pickle.loads(pickle.dumps(desc)) == desc != M((None, 3), "f16")
    assert repr(desc) == "MemoryDesc((None, 3), 'f16', 'ba')"
    with pytest.raises(pl.InvalidArgument, match="no size until its dims of None are known"):
        pl.Memory(desc, pl.Engine("cpu"))
    assert pl.EltwiseForward(desc, algorithm="relu").dst == desc
    with pytest.raises(pl.InvalidArgument, match="has 3 rows; it needs None"):
        pl.Matmul(M((2, None)), M((3, 4)))
