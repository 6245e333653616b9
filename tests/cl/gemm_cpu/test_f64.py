"""The GEMM core in f64. One factor has more digits than an f32 holds, so any step in floats would show."""

import pytest

import primlib as pl
from tests.cl.cpus import planned_for
from tests.support import check, opencl_engine, small_integers

AVX2 = {"lanes": 8, "vector_registers": 16}


def f64(dims, layout="abx"):
    return pl.MemoryDesc(dims, "f64", layout)


def check_exactly(pd, wide):
    check(pd, **{wide: small_integers(pd, seed=1, limit=2**30)[wide]})


@pytest.mark.parametrize(
    ("src", "weights", "facts"),
    [
        (f64((37, 600)), f64((600, 70), "any"), {}),  # both in place, with several blocks of K
        (f64((150, 40), "ba"), f64((40, 170), "ba"), AVX2),  # both packed by squares
        (f64((1, 133)), f64((133, 50), "ba"), {}),  # dot products, with a last vector that overlaps
        (f64((4, 20000)), f64((20000, 8)), {"compute_units": 8}),  # split-K
    ],
)
def test_matmul(src, weights, facts):
    op = pl.Matmul(src, weights)
    check_exactly(planned_for(opencl_engine("cpu"), op, impl="cl:matmul:panel_cpu", **facts), "src")


def test_convolution_and_its_weights_gradient():
    op = pl.ConvForward(f64((2, 5, 9, 9)), f64((19, 5, 3, 3)), bias=f64((19,)), padding=1, training=True)
    forward = pl.PrimitiveDesc(opencl_engine("cpu"), op)
    backward = forward.backward("weights")
    assert forward.impl_name == backward.impl_name == "cl:conv:direct_cpu"
    check_exactly(forward, "src")
    check_exactly(backward, "diff_dst")
