"""Kernels whose sizes and strides are scalars of the launch, and the programs that changing shapes cost."""

import dataclasses
import functools
import re
from collections import Counter

import numpy as np
import pytest

import primlib as pl
from primlib import functional
from primlib.cl.calls import kernel_calls
from primlib.cl.cores.contraction import VaryingAxis
from primlib.cl.driver.backend import OpenCLBackend
from primlib.cl.ops.matmul import lowering
from primlib.cl.profiles import profile_engine
from tests.support import check

D = pl.MemoryDesc
FAST = {"cpu": "cl:matmul:panel_cpu", "gpu": "cl:matmul:tiled_gpu"}
LENGTHS = [*range(1, 171), *range(171, 600, 20), 255, 256, 257, 383, 512, 768, 1023, 1024]


def all_open(op):
    return op.with_varying({name: range(desc.ndim) for name, desc in op.descs.items()})


@pytest.mark.parametrize(("dtype", "tags"), [("f32", ("abcd", "abdc", "abcd")), ("bf16", ("badc", "abcd", "adbc"))])
def test_one_matmul_serves_every_size(opencl, dtype, tags):
    found = set()
    for outer, shared, m, n, k in [(2, 3, 7, 67, 5), (3, 2, 1, 2, 127), (1, 1, 40, 1, 1), (2, 1, 13, 100, 64)]:
        src, weights = D((outer, shared, m, k), dtype, tags[0]), D((outer, 1, k, n), dtype, tags[1])
        op = pl.Matmul(src, weights, dst=D((outer, shared, m, n), "f32", tags[2]))
        op = op.with_varying({"src": range(4), "weights": (0, 2, 3), "dst": range(4)})
        pd = pl.PrimitiveDesc(opencl, op, pl.Attr([pl.PostSum(2)]), impl=FAST[opencl.backend.device.family])
        check(pd)
        found.add(pd.sources)
    assert len(found) == 1


@pytest.mark.parametrize(
    ("kernels", "m", "n", "k"), [("cpu", 401, 133, 259), ("gpu", 401, 133, 259), ("gpu", 136, 144, 520)]
)
def test_long_dims_with_a_broadcast_batch_and_operands(request, kernels, m, n, k):
    """Only the GPU's kernel makes use of sizes that are multiples of a vector."""
    op = all_open(pl.Matmul(D((2, m, k)), D((1, k, n)), D((1, 1, n))))
    attr = pl.Attr([pl.PostBinary("add", D((1, m, n)))], scales={"weights": pl.Quant(4)})
    pd = pl.PrimitiveDesc(request.getfixturevalue(f"{kernels}_family"), op, attr)
    assert pd.impl_name == FAST[kernels]
    check(pd)


def test_a_varying_batch_dim_may_broadcast_at_some_sizes(opencl):
    for src_batch, weights_batch in (3, 1), (1, 3):
        op = all_open(pl.Matmul(D((src_batch, 5, 9)), D((weights_batch, 9, 20))))
        check(pl.PrimitiveDesc(opencl, op, impl=FAST[opencl.backend.device.family]))


@pytest.mark.parametrize(("multiple_of", "unit", "bucket"), [(1, 1, 65), (4, 4, 68), (48, 8, 72)])
def test_a_source_knows_only_the_factor_that_a_dim_promises(multiple_of, unit, bucket):
    length = pl.Dim("length", multiple_of=multiple_of)
    op = pl.Matmul(D((length, 32)), D((32, 20)), dst=D((length, 20))).at({"length": 96})
    contraction = lowering.contraction(op, op.fixed().descs, pl.Attr())
    assert contraction.varying == (VaryingAxis("m", unit, bucket),)
    assert (contraction.m, contraction.for_codegen.m) == (96, bucket)


@pytest.mark.parametrize("kind", ["data", "weights"])
def test_the_backward_passes_of_a_varying_batch_share_their_programs(opencl, kind):
    found = set()
    for batch in 1, 3:
        forward = pl.ConvForward(D((batch, 5, 8, 8)), D((12, 5, 1, 1)), D((12,)), strides=2, algorithm="direct")
        op = forward.backward(kind)
        pd = pl.PrimitiveDesc(opencl, op.with_varying({name: [0] for name in op.roles[::2]}))
        assert not pd.is_generic
        check(pd)
        found.add(pd.sources)
    assert len(found) == 1


def test_a_semiring_and_dequantized_weights(cpu_family):
    src, attr = D((7, 300)), pl.Attr(scales={"weights": pl.Quant(3, groups=(32, 1))})
    for op, own in (
        (pl.Matmul(src, D((300, 21)), semiring="min_plus"), None),
        (pl.Matmul(src, D((300, 21), "s4", "ba")), attr),
    ):
        check(pl.PrimitiveDesc(cpu_family, all_open(op), own, impl=FAST["cpu"]))


def test_matrix_units_take_run_time_dims(gpu_family):
    for m, n, k in (9, 21, 35), (30, 3, 100):
        op = all_open(pl.Matmul(D((m, k), "f16"), D((k, n), "f16"), dst=D((m, n))))
        check(pl.PrimitiveDesc(gpu_family, op, impl="cl:matmul:mma_gpu"))


@pytest.mark.parametrize(("columns", "width"), [(13, 1), (64, 4)])
def test_few_run_time_rows_still_split_their_sums(gpu_family, monkeypatch, columns, width):
    monkeypatch.setattr(gpu_family.backend, "device", dataclasses.replace(gpu_family.backend.device, compute_units=4))
    found = set()
    for rows in 1, 5:
        op = pl.Matmul(D((rows, 4099)), D((4099, columns))).with_varying({"src": [0], "dst": [0]})
        pd = next(own for own in pl.PrimitiveDesc(gpu_family, op).variants() if own.scratchpad_size)
        assert pd.chosen_plan.launches[-1].plan.width == width
        check(pd)
        found.add(pd.sources)
    assert len(found) == 1


@pytest.fixture
def programs(monkeypatch):
    """The sources that functional calls would compile. Unless `runs` is set, nothing is compiled or run."""

    class Programs(set):
        runs = False

        @property
        def names(self):
            return Counter(re.search(r"^void (\w+)\($", source, re.MULTILINE)[1] for source in self)

    class Deferred:
        """An executable that is built only if it is to run."""

        def __init__(self, backend, plan):
            self.build = functools.partial(real_build, backend, plan)
            found.update(call.source for call in kernel_calls(plan, backend.device))

        def run(self, *arguments):
            if found.runs:
                self.build().run(*arguments)

    def forget():
        for cache in functional.call._primitive, functional.call._reorder, functional.dynamic_dims._history:
            cache.cache_clear()

    found = Programs()
    real_build = OpenCLBackend.build
    monkeypatch.setattr(OpenCLBackend, "build", lambda backend, plan: Deferred(backend, plan))
    forget()
    yield found
    forget()


@pytest.fixture(params=["cpu", "gpu"])
def family(request, monkeypatch):
    """The GPU family is planned as for a large GPU, which has the most tiles to choose from."""
    engine = request.getfixturevalue(f"{request.param}_family")
    if request.param == "gpu":
        device, large = engine.backend.device, profile_engine("h100").backend.device
        monkeypatch.setattr(
            engine.backend, "device", dataclasses.replace(device, vendor="nvidia", compute_units=large.compute_units)
        )
    return engine


def linear(x, weights, engine):
    y = functional.softmax(functional.matmul(x[None], weights, engine=engine), engine=engine)
    return functional.eltwise(functional.layer_norm(y, engine=engine), "gelu_erf", engine=engine)


def attention(x, weights, engine):
    heads = np.ascontiguousarray(x.reshape(len(x), 2, -1).transpose(1, 0, 2))
    scores = functional.softmax(functional.matmul(heads, heads.transpose(0, 2, 1), engine=engine), engine=engine)
    y = functional.matmul(scores, heads, engine=engine)
    return functional.eltwise(functional.layer_norm(y, engine=engine), "gelu_erf", engine=engine)


@pytest.mark.parametrize("block", [linear, attention])
def test_200_sequence_lengths_cost_at_most_20_programs(family, programs, block):
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((128, 192), np.float32) / 8
    assert len(set(LENGTHS)) == 200
    for length in rng.permutation(LENGTHS):
        x = rng.standard_normal((length, 128), np.float32) / 2
        programs.runs = length in (3, 77)
        got = block(x, weights, family)
        if programs.runs:
            np.testing.assert_allclose(got, block(x, weights, pl.Engine("cpu")), atol=2e-4)
    assert len(programs) <= 20, programs.names


@pytest.mark.parametrize(("channels", "size", "kernel", "stride"), [(64, 14, 3, 1), (24, 7, 1, 1)])
def test_64_batch_sizes_cost_at_most_4_programs(family, programs, channels, size, kernel, stride):
    rng, options = np.random.default_rng(0), {"strides": stride, "padding": kernel // 2}
    x, w = (
        rng.integers(-2, 3, dims).astype("f4") for dims in [(64, channels, size, size), (64, channels, kernel, kernel)]
    )
    for batch in range(1, 65):
        programs.runs = kernel == 3 and batch in (1, 5)
        got = functional.conv(x[:batch], w, engine=family, **options)
        if programs.runs:
            np.testing.assert_allclose(
                got, functional.conv(x[:batch], w, engine=pl.Engine("cpu"), **options), atol=0.01
            )
    assert len(programs) <= 4, programs.names


def test_a_functional_convolution_transforms_its_weights_where_they_lie(cpu_family, programs):
    op = pl.ConvForward(D((2, 64, 14, 14)), D((64, 64, 3, 3)), algorithm="winograd")
    pd = functional.call._primitive(cpu_family, op, pl.Attr(), is_dst_free=True).pd
    assert pd.descs["weights"] == op.weights


def test_only_dims_that_keep_changing_are_run_time(programs):
    def changing(m, k, n):
        varying = functional.dynamic_dims.varying_dims(pl.Matmul(D((m, k)), D((k, n))))
        return {name: list(dims) for name, dims in varying.items()}

    for shape in (5, 8, 32), (5, 32, 8), (5, 8, 32), (6, 8, 32), (6, 32, 8):
        assert not any(changing(*shape).values())
    assert changing(7, 8, 32) == changing(7, 32, 8) == {"src": [0], "weights": [], "dst": [0]}
