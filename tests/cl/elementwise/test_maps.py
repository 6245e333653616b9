"""The kernels of the primitives that are built on the map core."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib import expr as e
from primlib.bench.parse.grammar import expand
from primlib.bench.run.verify import verify
from primlib.primitives.axis import with_size
from tests.strategies import layouts, shapes
from tests.support import check, run

D = pl.MemoryDesc
LARGE = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 6, 5))

# Tiny, with tails, padded blocks and indices out of range.
PROBLEMS = [
    "--binary --stag=abx:abx --alg=select 2x3x19:1x3x1 --stag=aBx8b:abx --alg=sub --attr-post-ops=sum 2x11x3:2x1x3",
    "--sum --sdt=f32:bf16:s8 --scales=0.5:2:-1 3x7x5",
    "--concat --stag=axb --attr-scales=msrc1:common:2 2x8x3:2x12x3:2x0x3:2x4x3",
    "--prelu --dir=FWD_D --stag=axb 2x12x3:1x12x1",
    "--shuffle --dir=FWD_D,BWD_D --group=2 2x6x12",
    "--resampling --dir=FWD_D,BWD_D --tag=axb --alg=nearest,linear mb1ic12ih3oh5iw7ow2",
    "--gather --dir=FWD_D,BWD_D --dt=f16 5x12:9x1",
    "--pad --before=-1:4 --after=2:-4 --interior=1:0 --flip=1 --value=3 4x16",
    "--random --advance=true --tag=axb 2x5x3",
]
CASES = [case for line in PROBLEMS for case in expand(line.split())]


def chosen(engine, op, attr=None):
    return pl.PrimitiveDesc(engine, op, attr).impl_name.rpartition(":")[2]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.repro)
def test_vector_kernels(opencl, case):
    assert chosen(opencl, case.op, case.attr) in ("vector", "pixels_cpu")
    pd = pl.PrimitiveDesc(opencl, case.op, case.attr, impl=f"cl:{case.op.family}:vector")
    assert not verify(pd).faults


@pytest.mark.parametrize("weights", ["1x12x1", "2x12x3"])
def test_prelu_backward_in_place(opencl, weights):
    (case,) = expand(["--prelu", "--dir=BWD_DW", "--stag=axb", f"2x12x3:{weights}"])
    assert not verify(case.primitive_desc(opencl), inplace=True).faults


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.repro)
def test_a_problem_is_spelled_back(case):
    (again,) = expand([f"--{case.driver.name}", *case.driver.spell(case.op)])
    assert again.op == case.op


@pytest.mark.parametrize(
    "line",
    [
        "--concat --stag=aBx8b:abx --dtag=aBx16b 2x5x3:2x14x3",
        "--shuffle --tag=aBx8b --group=3 2x12x3",
        "--resampling --dir=FWD_D,BWD_D --alg=nearest,linear mb1ic2id1od3ih9oh2iw4ow13",
        "--resampling --alg=linear --dir=BWD_D mb1ic1iw70001ow50000",
        "--gather --dir=FWD_D,BWD_D --axis=1 3x5:3x8",
        "--pad --tag=aBx8b --before=0:-3:1 --interior=0:1:2 --flip=6 --value=nan --dt=bf16 1x9x2",
    ],
)
def test_generic_kernels_take_the_other_layouts(cpu_family, line):
    for case in expand(line.split()):
        assert not verify(pl.PrimitiveDesc(cpu_family, case.op, impl=f"cl:{case.driver.name}:ref")).faults


@st.composite
def problems(draw):
    dims = draw(shapes(3, 4, max_size=9))
    axis, size = draw(st.integers(0, len(dims) - 1)), draw(st.integers(1, 9))
    other, along = with_size(dims, axis, size), with_size([1] * len(dims), axis, size)
    edges = st.tuples(st.integers(-1, 3), st.integers(0, 3))
    pad = {"padding": [draw(edges) for _ in dims], "interior": draw(st.integers(0, 1)), "flip": [axis], "value": 3}
    src = draw(layouts(dims))
    op = draw(
        st.sampled_from(
            [
                pl.Binary(src, draw(layouts(with_size(dims, axis, 1))), algorithm="sub"),
                pl.Concat([src, draw(layouts(other))], axis=axis),
                pl.Pad(src, **pad),
                pl.Gather(src, draw(layouts(along, ["s32"])), axis=axis),
                pl.GatherBackward(src, draw(layouts(along, ["s32"])), axis=axis),
                pl.ResamplingForward(src, D((*dims[:-1], size), "f32", "any"), algorithm="linear"),
                pl.ResamplingBackward(src, D((*dims[:-1], size), "f32", "any"), algorithm="linear"),
            ]
        )
    )
    output = op.outputs[0].name
    return dataclasses.replace(op, **{output: draw(st.just(op.descs[output]) | layouts(op.descs[output].dims))})


@settings(max_examples=8)
@given(problems())
def test_any_layouts(opencl, op):
    check(pl.PrimitiveDesc(opencl, op), atol=1e-5)


def test_the_vector_kernel_says_why_it_declines(opencl):
    entry = pl.dispatch(opencl, pl.Sum([D((5, 7)), D((5, 7), "f32", "ba")])).entries[0]
    assert entry.reason.startswith("the layouts are 5x7:f32:ab and 5x7:f32:ba; needs neighbours")


@pytest.mark.parametrize("layout", ["abx", "axb"])
@pytest.mark.parametrize("dims", [(2, 64, 7, 7), (2, 3, 9, 5), (1, 20, 1, 1)])
def test_a_per_channel_operand_keeps_the_vectors(opencl, layout, dims):
    assert chosen(opencl, pl.Binary(D(dims, "f32", layout), D((1, dims[1], 1, 1)), algorithm="add")) == "vector"


def test_all_lengths_share_a_source(opencl):
    ops = [pl.Binary(D(dims), D((1, 1)), algorithm="add") for dims in [(1, 3), (7, 11), (16, 16), (301, 1000)]]
    assert len({source for op in ops for source in pl.PrimitiveDesc(opencl, op).sources}) == 1


@pytest.mark.parametrize("dims", [(2, 3, 4099), (1, 2, 8192)])
def test_streaming_stores_on_long_rows(cpu_family, monkeypatch, dims):
    monkeypatch.setattr(cpu_family.backend, "device", dataclasses.replace(cpu_family.backend.device, cache=0))
    pd = pl.PrimitiveDesc(cpu_family, pl.Binary(D(dims), D((1, dims[1], 1)), algorithm="mul"))
    assert "nontemporal" in pd.sources[0]
    check(pd)
    check(pd, misalign=1)
    assert not verify(pd, inplace=True).faults


def test_each_share_of_a_cached_tensor_is_claimed_once(cpu_family, monkeypatch):
    device = dataclasses.replace(cpu_family.backend.device, compute_units=7, cache=2**25)
    monkeypatch.setattr(cpu_family.backend, "device", device)
    pd = pl.PrimitiveDesc(cpu_family, pl.Map([], D((2**20 + 5,)), formula=1), pl.Attr([pl.PostSum()]))
    assert pd.scratchpad_size == 7 * 4
    check(pd)


def test_truth_is_one_or_zero_in_vectors_and_in_their_tails(engine):
    def formula(a, b):
        return (a > b) + 2 * (a & b) + 4 * ~a + 8 * e.where(b, a <= 0.1, 0) + 16 * ((a < b) | b)

    a, b = np.resize(np.array([0, 0.1, -2, np.nan], "f4"), 35), np.resize(np.array([0, 1, -2], "f4"), 35)
    want = (a > b) + 2 * ((a != 0) & (b != 0)) + 4 * (a == 0) + 8 * ((b != 0) & (a <= np.float32(0.1)))
    assert pl.functional.map(formula, a, b, engine=engine).tolist() == (want + 16 * ((a < b) | (b != 0))).tolist()


def test_map_over_views(opencl):
    views = [D((4, 18), strides=(1, 5)), D((4, 18), "f16", strides=(0, 2)), D((4, 1), "s8")]
    op = pl.Map(views, D((4, 18), strides=(20, 1)), formula=lambda a, b, c: e.sin(a) + e.cos(b) * e.floor(c / 3))
    check(pl.PrimitiveDesc(opencl, op), atol=1e-6, src_1=np.broadcast_to(np.arange(18), (4, 18)))


@pytest.mark.parametrize(
    "op",
    [
        pl.Map([D(LARGE.shape, "s32")], formula=lambda x: x),
        pl.Map([], D(LARGE.shape, "s32"), formula=2**24 + 1),
        pl.Concat([D(LARGE.shape, "s32")] * 2),
        pl.ShuffleForward(D(LARGE.shape, "s32"), group_size=2),
        pl.Pad(D(LARGE.shape, "s32"), padding=1, value=2**31 - 2),
        pl.Gather(D(LARGE.shape, "s32"), D((1, 9, 1), "s32"), axis=1),
        pl.ResamplingForward(D(LARGE.shape, "s32"), D((2, 6, 7), "s32")),
    ],
    ids=lambda op: type(op).__name__,
)
def test_moving_keeps_every_bit_of_s32(cpu_family, op):
    got = check(pl.PrimitiveDesc(cpu_family, op), **{name: LARGE for name in op.descs if name.startswith("src")})
    assert (got["dst"] != got["dst"].astype("f4").astype("f8")).any()


@pytest.mark.parametrize(
    "op",
    [
        pl.Gather(D((0, 4)), D((3, 1), "s32")),
        pl.GatherBackward(D((3, 4)), D((0, 1), "s32")),
        pl.Pad(D((0, 4)), padding=1, value=2),
        pl.Concat([D((2, 0)), D((2, 0))]),
        pl.ShuffleForward(D((2, 0)), group_size=2),
        pl.Binary(D((0, 3)), D((1, 3)), algorithm="add"),
        pl.Random(D((2,), "s32"), D((0,)), D((2,), "s32")),
    ],
    ids=lambda op: type(op).__name__,
)
def test_empty_tensors(cpu_family, op):
    check(pl.PrimitiveDesc(cpu_family, op))


@pytest.mark.parametrize(
    "op",
    [
        pl.Sum([D((3,))] * 130),
        pl.Map([D((3,))] * 64, D((3,), "s8"), formula=lambda *x: e.where(sum(x[:58]) > 0, sum(x[5:]), sum(x[:58]))),
        pl.Concat([D((1, 1))] * 65),
    ],
    ids=lambda op: type(op).__name__,
)
def test_many_sources_fit_the_least_room_for_parameters(gpu_family, op):
    pd = pl.PrimitiveDesc(gpu_family, op, impl=f"cl:{type(op).__name__.lower()}:ref")
    assert all(launch.parameter_bytes <= 1024 for launch in pd.chosen_plan.launches)
    check(pd)


def test_a_long_sum_needs_the_scratch_of_one_tensor(cpu_family):
    assert pl.PrimitiveDesc(cpu_family, pl.Sum([D((64,))] * 500)).scratchpad_size == 256


def test_extreme_indices_touch_nothing(opencl):
    indices = np.array([[-(2**31)], [2], [2**31 - 1], [3], [2], [-1]])
    forward = pl.PrimitiveDesc(opencl, pl.Gather(D((3, 20)), D((6, 1), "s32")))
    assert check(forward, src=np.ones((3, 20)), indices=indices)["dst"][:, 0].tolist() == [0, 1, 0, 0, 1, 0]
    got = check(forward.backward(), diff_dst=np.ones((6, 20)), indices=indices)
    assert got["diff_src"][:, 0].tolist() == [0, 0, 2]


def test_a_replayed_random_advances(engine):
    state, stream = pl.Memory.from_numpy(np.array([5, 2**31 - 1], "i4"), engine), pl.Stream(engine)
    op = pl.Random(state.desc, D((2, 5, 3), "f32", "axb"), state.desc)
    primitive, dst = pl.Primitive(pl.PrimitiveDesc(engine, op)), pl.Memory(op.dst, engine)
    for step in (2**31 - 1, 2**31):
        primitive.execute(stream, state=state, dst=dst, next_state=state)
        want = pl.functional.random(op.dst.dims, 5, step, engine=pl.Engine("cpu"))
        np.testing.assert_array_equal(dst.to_numpy(), want, strict=True)


def test_linear_resampling_keeps_an_infinity_to_itself(engine):
    pd = pl.PrimitiveDesc(engine, pl.ResamplingForward(D((1, 1, 3)), D((1, 1, 9)), algorithm="linear"))
    got = run(pd, src=np.array([[[3, np.inf, 3]]]))["dst"]
    assert got.ravel().tolist() == [3, 3, *[np.inf] * 5, 3, 3]
