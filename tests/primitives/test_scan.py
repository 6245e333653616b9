"""The cumulative sum: the reference against ONNX Runtime, and the kernels against the reference."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import primlib as pl
from primlib import graph
from primlib.interop.onnx import load
from tests.support import check, run

D = pl.MemoryDesc
CPU = pl.Engine("cpu")
BACKWARDS = {"exclusive": True, "reverse": True}


def onnx_model(kind, axis, exclusive=False, reverse=False):
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        sums ({kind}[n, l] x) => ({kind}[n, l] y) {{
            axis = Constant<value=int64{{{axis}}}>()
            y = CumSum<exclusive={int(exclusive)}, reverse={int(reverse)}>(x, axis)
        }}
    """)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize(("kind", "dtype"), [("float", "f4"), ("int32", "i4"), ("int64", "i8")])
def test_the_reference_agrees_with_onnx_runtime(exclusive, reverse, axis, kind, dtype):
    limit = 100 if kind == "float" else np.iinfo(dtype).max  # the sums of integers wrap around
    x = np.random.default_rng(0).integers(-limit, limit, (5, 7)).astype(dtype)
    model = onnx_model(kind, axis, exclusive, reverse)
    [want] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_array_equal(load(model, CPU).run({"x": x})["y"], want, strict=True)


def test_a_long_sum_in_onnx_needs_no_square():
    x = np.ones((8, 5000), "i8")
    model = load(onnx_model("int64", 1), CPU)
    assert model.run({"x": x})["y"][-1, -1] == 5000
    assert model.program({"x": x}).arena_size <= 2 * x.nbytes


@pytest.mark.parametrize(("dtype", "flags"), [("f32", {}), ("s32", BACKWARDS)])
def test_the_fast_kernels_at_the_edges_of_their_tiles_and_parts(opencl, dtype, flags):
    along = [(3, length) for length in (1, 63, 64, 65, 128, 1023, 1025, 4097)] + [(1, 300_001)]
    for dims in [*along, (2, 1, 16), (2, 257, 35), (1, 9000, 16)]:
        pd = pl.PrimitiveDesc(opencl, pl.CumulativeSum(D(dims, dtype), axis=1, **flags))
        assert not pd.is_generic
        check(pd)


@pytest.mark.parametrize(
    ("src", "dst", "flags"),
    [
        (D((2, 19, 3), "f16", "aBc8b"), D((2, 19, 3), "f64", "cba"), BACKWARDS),
        (D((3, 200), "bf16"), None, {"exclusive": True}),
        (D((3, 5, 200), "u8", "acb"), None, {"reverse": True}),
    ],
)
def test_other_types_and_layouts(opencl, src, dst, flags):
    check(pl.PrimitiveDesc(opencl, pl.CumulativeSum(src, dst, axis=1, **flags)))


def test_large_integers_are_exact_and_wrap_around(opencl):
    x = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 300))
    got = run(pl.PrimitiveDesc(opencl, pl.CumulativeSum(D(x.shape, "s64"))), src=x)["dst"]
    np.testing.assert_array_equal(got, x.cumsum(1))


def test_an_infinity_reaches_only_later_sums_and_a_long_sum_stays_accurate(opencl):
    x = np.full((1, 2**21), 0.1, "f4")
    x[0, -5] = np.inf
    got = pl.functional.cumsum(x, engine=opencl)
    np.testing.assert_allclose(got, x.cumsum(1, "f8"), rtol=2e-5)  # NumPy's own f32 sum is off by 2%


@pytest.mark.parametrize("flags", [{}, BACKWARDS])
def test_the_gradient_is_the_sum_from_the_other_end(flags):
    g = graph.Graph()
    x, weights = g.input("x", (4,)), np.float32([1, 10, 100, 1000])
    [gradient] = graph.gradients((graph.cumsum(x, **flags) * weights).sum(), [x])
    g.output("dx", gradient)
    assert g.compile(CPU).run({"x": np.ones(4)})["dx"].tolist() == (
        [0, 1, 11, 111] if flags else [1111, 1110, 1100, 1000]
    )


@pytest.mark.parametrize(
    ("src", "dst", "message"), [("s8", "s8", "needs s32 or s64"), ("f32", "s32", "floating-point")]
)
def test_dst_has_the_kind_of_src(src, dst, message):
    with pytest.raises(pl.InvalidArgument, match=f"dst is {dst}; .*{message}"):
        pl.CumulativeSum(D((4,), src), D((4,), dst))
