"""The plan at the top of a class of sizes serves the rest of the class, with no planner."""

import functools
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib.cl.profiles import ProfileBackend, profile_engine
from primlib.planning import dispatch
from primlib.planning.resizing import ResizedDesc, Resizer, top_of_class
from tests.cl.elementwise.test_varying_dims import CPU
from tests.support import check

D = pl.MemoryDesc
B, L = pl.Dim("batch"), pl.Dim("length")
EVEN = pl.Dim("even", multiple_of=8)
PROFILE_ENGINES = [pl.Engine.from_backend(ProfileBackend(CPU)), profile_engine("h100")]
HEADS = D((B, 2, L, 8), "f32", "acbd")
SIGNAL = D((B, 6, 2 * L), "f32", "acb")
MASKED = pl.Attr([pl.PostBinary("mul", D((B, 1, 2 * L)))])
RESIDUAL = pl.Attr([pl.PostBinary("add", D((B, L, 40)))])

# name: (op, attr, whether the GPU's kernels have formulas too)
PROBLEMS = {
    "flat": (pl.EltwiseForward(D((B, L, 24)), algorithm="relu"), pl.Attr(), True),
    "positions": (pl.Binary(D((B, L, 20)), D((1, L, 20)), algorithm="add"), pl.Attr(), True),
    "mask": (pl.Binary(D((B, 3, L)), D((B, 1, L)), algorithm="add"), pl.Attr(), True),
    "gather": (pl.Gather(D((3, 12)), D((B * L, 1), "s32")), pl.Attr(), True),
    "norm": (pl.LayerNormForward(D((B, L, 40))), RESIDUAL, True),
    "linear": (pl.Matmul(D((B, L, 600)), D((1, 600, 40), "f32", "any"), dst=D((B, L, 40))), RESIDUAL, False),
    "signal": (pl.ConvForward(SIGNAL, D((40, 3, 3), "f32", "any"), groups=2, padding=2, dilation=2), MASKED, False),
    "attention": (pl.Attention(HEADS, HEADS, HEADS, D((B, 1, 1, L))), pl.Attr(), False),
}
SIZES = [(1, 3), (2, 5), (3, 7), (1, 128), (2, 129), (3, 255), (5, 33), (9, 70)]


def resized(resizer, op, attr, batch, length):
    sizes = {"batch": batch, "length": length}
    return resizer.resized(op.at(sizes), attr.at(sizes), sizes)


def resizer_for(engine, op, attr):
    """A program pins the layouts first, and so does this."""
    op = op.with_descs(pl.PrimitiveDesc(engine, op, attr).descs)
    return Resizer(op, attr, functools.partial(pl.PrimitiveDesc, engine)), op


@pytest.mark.parametrize(("op", "attr", "on_gpus"), PROBLEMS.values(), ids=PROBLEMS)
def test_a_resized_plan_is_right_and_stays_in_bounds(opencl, op, attr, on_gpus):
    resizer, op = resizer_for(opencl, op, attr)
    for sizes in SIZES:
        pd = resized(resizer, op, attr, *sizes)
        if on_gpus or opencl.backend.device.family == "cpu":
            assert isinstance(pd, ResizedDesc)
        if pd is not None:
            check(pd, rtol=1e-4, atol=1e-4)


def test_a_resized_kernel_takes_unaligned_views(gpu_family):
    op, attr, _ = PROBLEMS["flat"]
    resizer, op = resizer_for(gpu_family, op, attr)
    check(resized(resizer, op, attr, 2, 5), misalign=1)


def test_a_class_is_planned_once(cpu_family, monkeypatch):
    op, attr, _ = PROBLEMS["linear"]
    resizer, op = resizer_for(cpu_family, op, attr)
    pl.Primitive(resized(resizer, op, attr, 3, 5))
    monkeypatch.delattr(dispatch, "_Dispatcher")
    for sizes in itertools.product((3, 4), (5, 6, 7, 8)):
        assert pl.Primitive(resized(resizer, op, attr, *sizes)).pd.descs["dst"].dims == (*sizes, 40)


@pytest.mark.parametrize(
    ("op", "sizes"),
    [
        (PROBLEMS["flat"][0], (0, 5)),
        (pl.EltwiseForward(D((B, 100 - L)), algorithm="relu"), (2, 5)),
        (pl.EltwiseForward(D((B, L), strides=(7, 1)), algorithm="relu"), (2, 5)),
        (pl.EltwiseForward(D((B, pl.Dim("length", max=8), 3), "f32", "aBc8b"), algorithm="relu"), (2, 8)),
        (pl.SoftmaxForward(D((B, L)), axis=1), (2, 5)),
        (pl.SoftmaxForward(D((B, L, 20)), D((B, L, 20), "f32", "cab"), axis=2), (2, 5)),
    ],
    ids=["empty", "shrinking", "view", "blocked", "varying rows", "strided rows"],
)
def test_what_the_formulas_do_not_cover_is_planned(cpu_family, op, sizes):
    resizer = Resizer(op, pl.Attr(), functools.partial(pl.PrimitiveDesc, cpu_family))
    assert resized(resizer, op, pl.Attr(), *sizes) is None


def test_the_top_of_a_class_keeps_to_the_limits_of_its_dim():
    assert [top_of_class(L, size) for size in (0, 1, 2, 3, 4, 100)] == [1, 1, 2, 4, 4, 128]
    assert [top_of_class(pl.Dim("n", max=100, multiple_of=8), size) for size in (8, 24, 72)] == [8, 32, 96]


@st.composite
def problems(draw):
    """A map or a row problem in any layouts, with operands that broadcast in any dims."""
    dims = draw(st.lists(st.sampled_from([B, L, L + 1, EVEN, 1, 3, 20]), min_size=2, max_size=3))
    layouts = st.sampled_from([None, None, "axb", "bax", "aBx8b"])
    layout = draw(layouts)
    src = D(dims, "f32", layout)
    operand = D([draw(st.sampled_from([size, 1])) for size in dims], "f32", draw(st.just(layout) | layouts))
    attr = pl.Attr([pl.PostBinary("mul", operand)])
    ops = [pl.Binary(src, operand, src, algorithm="add"), pl.SoftmaxForward(src, src, axis=-1)]
    return draw(st.sampled_from([*ops, pl.LayerNormForward(src), pl.Reorder(src, D(dims, "f16", layout))])), attr


@settings(max_examples=80)
@given(problems(), st.lists(st.integers(1, 20), min_size=3, max_size=3), st.sampled_from(PROFILE_ENGINES))
def test_formulas_give_the_scalars_that_a_planner_would(problem, numbers, engine):
    """Only the shares of the threads may differ, as those are chosen for the top of the class."""
    op, attr = problem
    resizer, op = resizer_for(engine, op, attr)
    sizes = {"batch": numbers[0], "length": numbers[1], "even": 8 * (1 + numbers[2] % 3)}
    pd = resizer.resized(op.at(sizes), attr.at(sizes), sizes)
    if pd is None:
        return
    planned = pl.PrimitiveDesc(engine, op.at(sizes), attr.at(sizes))
    assert pd.sources == planned.sources
    [launch], [formulas] = planned.chosen_plan.launches, pd.formulas
    grid, scalars = formulas.at(sizes)
    found = dict(zip(launch.scalars, scalars, strict=True))
    if "tasks_per_thread" in found:
        assert found["tasks_per_thread"] * grid[0] >= found["tasks"]
        found["tasks_per_thread"] = launch.scalars["tasks_per_thread"]
    assert found == launch.scalars
    assert grid == launch.grid or launch.group == (1,)


def test_a_map_over_a_signal_has_one_kernel_on_both_sides_of_the_cache(cpu_family):
    op = pl.EltwiseForward(D((1, 32, 256 * L), "f32", "acb"), algorithm="relu")
    assert len({pl.PrimitiveDesc(cpu_family, op.at({"length": length})).sources for length in (3, 99, 9000)}) == 1
    check(pl.PrimitiveDesc(cpu_family, op.at({"length": 3})))
