import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import primlib as pl
from primlib import functional
from primlib.interop import opencl as opencl_interop

CPU = pl.Engine("cpu")


def integers(*dims):
    return np.random.default_rng(dims).integers(-4, 5, dims).astype("f4")


def assert_same(got, want):
    np.testing.assert_array_equal(got, np.asarray(want), strict=True)


def in_layout(array, engine, layout):
    return pl.Memory.from_numpy(array, engine, pl.MemoryDesc(array.shape, "f32", layout))


@pytest.fixture
def executed(monkeypatch):
    """The implementations that ran, in order."""
    names, execute = [], pl.Primitive.execute
    functional.dynamic_dims._history.cache_clear()

    def record(self, *args, **memories):
        names.append(self.impl_name)
        execute(self, *args, **memories)

    monkeypatch.setattr(pl.Primitive, "execute", record)
    return names


def test_it_comes_with_the_package_and_loads_no_back_end():
    code = "import sys, primlib; primlib.functional.conv; print({'pyopencl', 'mako'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_conv_takes_the_fastest_implementation(engine, executed):
    x, w, bias = integers(2, 16, 9, 8), integers(32, 16, 3, 3), integers(32)
    got = functional.conv(x, w, bias, strides=2, padding=1, engine=engine)
    assert_same(got, F.conv2d(*map(torch.tensor, (x, w, bias)), 2, 1))
    assert got.flags.c_contiguous
    op = pl.ConvForward(*(pl.MemoryDesc(array.shape, "f32", "any") for array in (x, w, bias)), strides=2, padding=1)
    assert pl.PrimitiveDesc(engine, op).impl_name in executed


def test_matmul_takes_the_fastest_implementation(engine, executed):
    a, b = integers(33, 40), integers(50, 40).T
    assert_same(functional.matmul(a, b, engine=engine), a @ b)
    op = pl.Matmul(*(pl.MemoryDesc(array.shape, "f32", "any") for array in (a, b)))
    assert pl.PrimitiveDesc(engine, op).impl_name in executed


def test_weights_are_packed_only_if_they_are_used_often(cpu_family, executed):
    b = integers(40, 50)
    for rows, count in [(1, 1), (33, 2)]:
        executed.clear()
        assert_same(functional.matmul(integers(rows, 40), b, engine=cpu_family), integers(rows, 40) @ b)
        assert len(executed) == count


def test_layouts_that_suit_are_not_reordered(executed):
    functional.conv(in_layout(integers(1, 3, 4, 4), CPU, "nhwc"), in_layout(integers(2, 3, 1, 1), CPU, "hwio"))
    assert executed == ["cpu:conv:ref"]


def test_pool_lrn_and_eltwise():
    x = integers(2, 5, 6, 7)
    assert_same(functional.pool(x, "max", 3, strides=2, padding=1, engine=CPU), F.max_pool2d(torch.tensor(x), 3, 2, 1))
    assert_same(functional.eltwise(x, "relu", alpha=0.5, engine=CPU), np.where(x > 0, x, x / 2))
    got = functional.lrn(x, local_size=3, alpha=2, training=True, engine=CPU)
    np.testing.assert_allclose(got, F.local_response_norm(torch.tensor(x), 3, 2), rtol=1e-6)


RANKS = [
    *[((4,), (4,)), ((4,), (4, 3)), ((3, 4), (4,)), ((1, 4), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,))],
    *[((2, 3, 4), (4, 5)), ((3, 4), (2, 4, 5)), ((2, 1, 3, 4), (6, 4, 5)), ((0,), (0, 2)), ((2, 0, 4), (4,))],
]


@pytest.mark.parametrize(("a", "b"), RANKS, ids=str)
def test_matmul_has_numpys_rank_rules(a, b):
    a, b = integers(*a), integers(*b)
    want = a @ b
    assert_same(functional.matmul(a, b, engine=CPU), want)
    for rank in range(want.ndim + 1):
        bias = integers(*want.shape[rank:])
        assert_same(functional.matmul(a, b, bias, engine=CPU), want + bias)
    for layout in ("abx", "xba", "Abx3a"):
        got = functional.matmul(in_layout(a, CPU, layout), in_layout(b, CPU, layout))
        assert_same(got.to_numpy(), np.atleast_1d(want))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[:, ::-1],
        lambda x: x[::2, 1:, ::3].T,
        lambda x: np.broadcast_to(x[:1], (2, 4, 5)),
        lambda x: x.astype(">f8").T,
        lambda x: x.astype(int).tolist(),
    ],
)
def test_any_array_gives_its_logical_values(view):
    x = view(integers(3, 4, 5))
    assert_same(functional.eltwise(x, "abs", engine=CPU), np.abs(x).astype("f4"))


def test_post_ops_take_operands_in_any_layout_and_leave_them_alone(opencl):
    x, old, scale = integers(2, 3, 4), integers(4, 3, 2).T, integers(4, 3, 1).T
    attr = pl.Attr([pl.PostSum(2), pl.PostBinary("mul", pl.MemoryDesc((1, 3, 4)))])
    dst = in_layout(old, opencl, "acb")
    got = functional.eltwise(x, "abs", attr=attr, dst=dst, post_op_1=scale)
    assert got.desc == dst.desc
    assert_same(got.to_numpy(), (abs(x) + 2 * old) * scale)
    assert_same(dst.to_numpy(), old)


def test_dst_gives_the_type_and_layout():
    x = np.full((2, 4), 100, "i1")
    assert_same(functional.matmul(x, x.T, dst=pl.MemoryDesc((2, 2), "s32"), engine=CPU), np.full((2, 2), 40000, "i4"))
    blocked = pl.MemoryDesc((2, 4), "f16", "aB3b")
    moved = functional.reorder(pl.Memory.from_numpy(x, CPU), blocked)
    assert moved.desc == blocked
    assert_same(moved.to_numpy(), x.astype("f2"))
    assert_same(functional.reorder(x, blocked, engine=CPU), x.astype("f2"))


def test_numbers_and_float64_keep_their_digits_beside_f64():
    third, wide = np.full((2, 2), 1 / 3), pl.MemoryDesc((2, 2), "f64")
    x = pl.Memory.from_numpy(third, CPU, wide)
    assert_same(functional.binary(x, 0.1, "add").to_numpy(), third + 0.1)
    assert_same(functional.binary(2**40 + 1, x, "mul").to_numpy(), third * (2**40 + 1))
    assert_same(functional.matmul(x, [[0.1, 0], [0, 0.7]]).to_numpy(), third * [0.1, 0.7])
    assert_same(functional.reorder((third * [1, 2]).T, wide, engine=CPU), (third * [1, 2]).T)
    attr = pl.Attr([pl.PostBinary("sub", wide)])
    assert_same(functional.eltwise(x, "abs", attr=attr, post_op_0=third).to_numpy(), 0 * third)
    assert_same(functional.binary(third, 0.1, "add", engine=CPU), np.float32(third) + np.float32(0.1))


def test_an_operand_may_be_named_like_scales():
    attr = pl.Attr([pl.PostFormula(lambda value, row_scales: value * row_scales, row_scales=pl.MemoryDesc((2,)))])
    assert functional.eltwise([1, -2], "abs", attr=attr, post_op_0_row_scales=[3, 4], engine=CPU).tolist() == [3, 8]


def test_indices_may_be_a_pyopencl_array(cpu_family):
    indices = opencl_interop.array(pl.Memory.from_numpy(np.int32([2, 0]), cpu_family))
    assert functional.gather([5, 6, 7], indices).get().tolist() == [7, 5]


def test_memories_are_ordered_against_the_callers_stream(cpu_family):
    """Each step is long enough to be still queued when the next one is issued."""
    desc, stream = pl.MemoryDesc((1 << 20,)), pl.Stream(cpu_family)
    add_one = pl.Primitive(pl.PrimitiveDesc(cpu_family, pl.EltwiseForward(desc, algorithm="linear", alpha=1, beta=1)))
    x = pl.Memory.from_numpy(np.zeros(desc.dims), cpu_family)
    for _ in range(5):
        for _ in range(20):
            add_one.execute(stream, src=x, dst=x)
        x = functional.eltwise(x, "linear", alpha=2)
    assert_same(x.to_numpy(), np.full(desc.dims, 1240, "f4"))


def test_threads_share_it(cpu_family):
    def call(number):
        return functional.eltwise(np.full(1 << 20, number, "f4"), "linear", alpha=2, engine=cpu_family)

    with ThreadPoolExecutor(4) as workers:
        for number, got in enumerate(workers.map(call, range(12))):
            assert np.all(got == 2 * number)


def test_primitives_are_reused_and_the_cache_is_bounded():
    for size in range(1, functional.call.CACHE_SIZE + 10):
        functional.eltwise(np.ones(size), "abs", engine=CPU)
    before = functional.call._primitive.cache_info()
    functional.eltwise(np.ones(size), "abs", engine=CPU)
    after = functional.call._primitive.cache_info()
    assert (after.misses, after.currsize) == (before.misses, functional.call.CACHE_SIZE)


def test_the_default_engine_follows_the_environment(monkeypatch, executed):
    monkeypatch.setenv("PRIMLIB_ENGINE", "cpu")
    functional.eltwise([1.0], "abs")
    assert executed == ["cpu:eltwise:ref"]


X, ADD = np.ones((2, 3), "f4"), pl.Attr([pl.PostBinary("add", pl.MemoryDesc((1, 3)))])


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X.astype("i2"), {}, "src: array has dtype int16"),
        (None, {}, "src: array has dtype object"),
        ([[1.0], [1.0, 2.0]], {}, "src: .*inhomogeneous"),
        (np.ma.masked_less(X, 2).T, {}, "src: array has masked elements"),
        (X, {"attr": ADD}, r"operands given are \[\]; attr needs \['post_op_0'\]"),
        (X, {"post_op_0": X}, r"attr needs \[\]"),
        (X, {"attr": ADD, "post_op_0": X}, r"post_op_0 has dims \(2, 3\); attr describes it as \(1, 3\)"),
        (X, {"attr": pl.Attr([pl.PostSum()])}, "dst has type NoneType; it must be a tensor if attr has a sum post-op"),
        (X, {"dst": X}, "dst has type ndarray; .* and else a MemoryDesc or None"),
        (X, {"attr": [pl.PostSum()]}, "attr has type list"),
        (X, {"engine": "cpu"}, "engine has type str"),
    ],
)
def test_bad_arguments(x, options, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        functional.eltwise(x, "abs", **{"engine": CPU} | options)


def test_a_memory_from_another_engine(cpu_family):
    with pytest.raises(pl.InvalidArgument, match=r"weights is on .*; the call runs on"):
        functional.matmul(pl.Memory.from_numpy(X, CPU), pl.Memory.from_numpy(X.T, cpu_family))


def test_a_bias_may_not_add_dims():
    with pytest.raises(pl.InvalidArgument, match=r"bias has dims \(3, 2, 2\)"):
        functional.matmul(X, X.T, np.ones((3, 2, 2)), engine=CPU)


def test_dims_that_keep_changing_together_are_one_dim():
    def varying(m, k, n):
        return functional.dynamic_dims.varying_dims(pl.Matmul(pl.MemoryDesc((m, k)), pl.MemoryDesc((k, n))))

    functional.dynamic_dims._history.cache_clear()
    for shape in (5, 8, 32), (6, 9, 32), (5, 8, 32):
        assert not any(varying(*shape).values())
    found = varying(7, 7, 32)
    rows, depth = found["src"].values()
    assert rows != depth and found == {"src": {0: rows, 1: depth}, "weights": {0: depth}, "dst": {0: rows}}


def test_a_function_takes_no_symbolic_dims():
    with pytest.raises(pl.InvalidArgument, match="needs its dims as integers"):
        functional.random((None, 3), seed=1, engine=pl.Engine("cpu"))
