"""Ops and primitives whose descriptors have named dims."""

import pickle
import re

import numpy as np
import pytest

import primlib as pl
from tests.primitives.catalog import forward_ops, with_gradients
from tests.support import run, small_integers

M, CPU = pl.MemoryDesc, pl.Engine("cpu")
N, C, H, W = pl.Dim("n"), pl.Dim("c", multiple_of=2), pl.Dim("h", max=64), pl.Dim("w", multiple_of=2)
SIZES = [{"n": 2, "c": 4, "h": 3, "w": 6}, {"n": 1, "c": 6, "h": 7, "w": 2}]


def sample_ops(sizes):
    return list(with_gradients(forward_ops(tuple(sizes.values()))))


def symbolic_ops(variables, base):
    """Every sample op over `variables`. How each of its dims follows them is read off the samples at nearby sizes."""
    nearby = {dim: sample_ops(base | {dim.name: base[dim.name] + 2}) for dim in variables}
    for number, op in enumerate(sample_ops(base)):
        descs = {}
        for name, desc in op.descs.items():
            sizes = desc.dims
            for dim, ops in nearby.items():
                growth = np.subtract(ops[number].descs[name].dims, desc.dims)
                sizes = [size + step * (dim - base[dim.name]) // 2 for size, step in zip(sizes, growth)]
            descs[name] = M(sizes, desc.dtype, desc.spelling)
        yield op.with_tensors(descs)


SYMBOLIC = list(symbolic_ops((N, C, H, W), SIZES[0]))


def name_of(op):
    return type(op).__name__


def execute_at(primitive, fixed_op):
    """Run a symbolic primitive at the size of `fixed_op`, and compare it with the reference of that op."""
    pd, reference = primitive.pd, pl.PrimitiveDesc(CPU, fixed_op, primitive.pd.attr)
    arrays = small_integers(reference)
    if "workspace" in arrays:
        arrays["workspace"] = abs(arrays["workspace"]) + 1
    memories = {}
    for name, desc in pd.descs.items():
        memories[name] = pl.Memory(desc.at_dims(reference.descs[name].dims).fixed(), pd.engine)
        if name in arrays:
            memories[name].write(arrays[name])
    primitive.execute(pl.Stream(pd.engine), **memories)
    for name, want in run(reference, **arrays).items():
        np.testing.assert_allclose(memories[name].to_numpy(), want, rtol=1e-3, atol=1e-3, err_msg=name)


@pytest.mark.parametrize("sizes", SIZES)
def test_inferring_and_then_sizing_is_sizing_and_then_inferring(sizes):
    for op, fixed in zip(SYMBOLIC, sample_ops(sizes), strict=True):
        sized = op.at(sizes)
        assert op.is_symbolic and sized.has_varying_dims and sized != sized.fixed()
        assert sized.fixed().descs == fixed.descs


@pytest.mark.parametrize("op", SYMBOLIC, ids=name_of)
def test_every_op_runs_at_any_size(op):
    primitive = pl.Primitive(pl.PrimitiveDesc(CPU, pickle.loads(pickle.dumps(op))))
    for sizes in SIZES:
        execute_at(primitive, op.at(sizes).fixed())


def test_every_op_takes_dims_of_none():
    for op in symbolic_ops([N], SIZES[0]):
        descs = {
            name: M([None if size == N else size for size in desc.dims], desc.dtype, desc.spelling)
            for name, desc in op.descs.items()
        }
        execute_at(pl.Primitive(pl.PrimitiveDesc(CPU, op.with_tensors(descs))), op.at({"n": 3}).fixed())


@pytest.mark.parametrize(
    "make",
    [
        lambda x: pl.ConvForward(x, M((6, 4, 3, 3)), strides=2),
        lambda x: pl.DeconvForward(x, M((6, 4, 3, 3)), strides=2),
        lambda x: pl.PoolForward(x, algorithm="max", kernel=2, strides=2, training=True).backward("data"),
        lambda x: pl.LayerNormForward(x, training=True),
        lambda x: pl.Concat([x, x], axis=2),
        lambda x: pl.Pad(x, padding=[0, 0, (1, 2), 0], interior=1),
        lambda x: pl.Attention(x, x, x),
    ],
)
def test_a_size_that_follows_from_none_is_none(make):
    op, fixed = make(M((None, 4, None, None))), make(M((2, 4, 7, 6)))
    assert all(size is None or isinstance(size, int) for desc in op.descs.values() for size in desc.dims)
    execute_at(pl.Primitive(pl.PrimitiveDesc(CPU, op)), fixed)


@pytest.mark.parametrize("op", SYMBOLIC, ids=name_of)
def test_every_op_has_a_kernel_at_any_size(opencl, op):
    """Nothing is compiled, but a size or a stride that a kernel reads must be one of its arguments."""
    for sizes in SIZES:
        for source in pl.PrimitiveDesc(opencl, op.at(sizes)).sources:
            used = set(re.findall(r"\b(?:size|stride)\d+_of_\w+", source))
            assert used <= set(re.findall(r"\b(?:index_t|int|long) (\w+)", source))


def test_a_kernel_that_needs_its_sizes_compiles_for_each(opencl):
    op = pl.ConvForward(M((N, 4, H, 5), "f32", "any"), M((6, 4, 3, 3), "f32", "any"), strides=2, padding=1)
    assert op.dst.dims == (N, 6, (H + 1) // 2, 3)
    primitive = pl.Primitive(pl.PrimitiveDesc(opencl, op))
    for sizes in SIZES:
        execute_at(primitive, op.at(sizes).fixed())


def test_a_typical_size_is_found_for_a_long_filter():
    op = pl.ConvForward(M((1, 1, W)), M((2, 1, 400)), strides=160)
    execute_at(pl.Primitive(pl.PrimitiveDesc(CPU, op)), op.at({"w": 1000}).fixed())
    with pytest.raises(pl.InvalidArgument, match="must fit the input of h"):
        pl.ConvForward(M((1, 1, H)), M((2, 1, 400)))


def test_operands_scales_and_strides_follow_the_dims():
    every_other_row = M((N, H), strides=(2 * H, 1))
    attr = pl.Attr([pl.PostBinary("add", M((N, 1)))], scales={"src": pl.Quant(2)})
    pd = pl.PrimitiveDesc(CPU, pl.Reorder(every_other_row, M((N, H))), attr)
    x, sizes = np.arange(24, dtype="f4").reshape(6, 4), {"n": 3, "h": 4}
    memories = {name: pl.Memory(desc.at(sizes), CPU) for name, desc in pd.descs.items()}
    memories["src"] = pl.Memory.from_numpy(x[::2], CPU, copy=False)
    memories["post_op_0"].write(x[:3, :1])
    memories["src_scales"].write(x[1])
    pl.Primitive(pd).execute(pl.Stream(CPU), **memories)
    np.testing.assert_array_equal(memories["dst"].to_numpy(), x[::2] * x[1] + x[:3, :1])
    assert attr.at(sizes).operands["post_op_0"].varying == {0: N}


@pytest.mark.parametrize(
    ("src", "weights", "dst", "message"),
    [
        ((65, 4), (4, 3), (65, 3), r"src has dims \(65, 4\) for \(h, c\): h is 65; it must be at most 64"),
        ((5, 3), (3, 3), (5, 3), "c is 3; it must be a multiple of 2"),
        ((5, 4), (6, 3), (5, 3), r"weights has dims \(6, 3\) for \(c, 3\): 6 must be 4, as the other dims give c=4"),
    ],
)
def test_memories_must_keep_the_dims_promises(src, weights, dst, message):
    primitive = pl.Primitive(pl.PrimitiveDesc(CPU, pl.Matmul(M((H, C)), M((C, 3)))))
    memories = {name: pl.Memory(M(dims), CPU) for name, dims in {"src": src, "weights": weights, "dst": dst}.items()}
    with pytest.raises(pl.InvalidArgument, match=message):
        primitive.execute(pl.Stream(CPU), **memories)


def test_dims_that_may_differ_are_refused_when_the_op_is_made():
    with pytest.raises(pl.InvalidArgument, match="has h rows; it needs w"):
        pl.Matmul(M((N, W)), M((H, 3)))
    with pytest.raises(pl.InvalidArgument, match="have one name"):
        pl.Matmul(M((pl.Dim("h"), 3)), M((3, H)))
    with pytest.raises(pl.InvalidArgument, match="must divide"):
        pl.GroupNormForward(M((N, H, 3)), groups=2)
