import copy
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.cl.calls import launches_to_run
from primlib.cl.codegen.render import render
from primlib.cl.ops.conv.winograd import cpu, schedule
from primlib.cl.ops.conv.winograd.gradient import winograd_gradient_cpu
from primlib.cl.ops.conv.winograd.tiling import SIZES, Tiling
from primlib.planning.require import Declined
from tests.cl.plans import variants
from tests.cl.winograd.problems import BOUND, conv, error
from tests.support import run

IMPL = "cl:conv:winograd_cpu"


def planned(engine, op, attr=None, sizes=None, **facts):
    """The descriptor that a device with these facts would get, or with tiles of these sizes."""
    pd, device = pl.PrimitiveDesc(engine, op, attr, impl=IMPL), dataclasses.replace(engine.backend.device, **facts)
    pd = copy.copy(pd)
    if sizes:
        best = schedule.ranked(Tiling(op, sizes, op.batch), device)[0]
        pd.chosen_plan = cpu.plan(best, pd.attr, best.b_prefetches)
    else:
        pd.chosen_plan = next(iter(cpu.winograd_cpu.plans(op, pd.attr, device)))
    return pd


@settings(max_examples=4)
@given(data=st.data())
def test_random_problems(cpu_family, data):
    sizes, layouts = st.integers(3, 14), st.sampled_from(["abx", "axb", "aBx8b", "xba"])
    image, padding = (
        data.draw(st.tuples(sizes, sizes)),
        data.draw(st.tuples(*[st.tuples(*[st.integers(0, 3)] * 2)] * 2)),
    )
    shape = data.draw(st.tuples(st.integers(1, 3), st.integers(1, 40), st.integers(1, 90)))
    op = conv(*shape, image, data.draw(layouts), "any", data.draw(layouts), padding=padding)
    assert error(planned(cpu_family, op, sizes=data.draw(st.sampled_from(SIZES)))) < BOUND


@pytest.mark.parametrize(("lanes", "registers", "layout"), [(8, 16, "abx"), (16, 32, "abx"), (4, 32, "axb")])
def test_each_instruction_set_with_every_edge_and_the_whole_epilogue(cpu_family, lanes, registers, layout):
    op = conv(2, 19, 83, (9, 14), layout, "any", layout, padding=((4, 0), (1, 2)))
    operand = pl.MemoryDesc((1, 83, 1, 15))
    post_ops = [pl.PostSum(0.5), pl.PostEltwise("relu"), pl.PostBinary("add", operand)]
    attr = pl.Attr(post_ops, scales={"weights": pl.Quant(mask=1)})
    pd = planned(cpu_family, op, attr, (4, 6) if lanes == 8 else (3, 4), lanes=lanes, vector_registers=registers)
    assert error(pd, misalign=1) < BOUND


@pytest.mark.parametrize(("lanes", "registers", "columns"), [(8, 16, 24), (16, 32, 80)])
def test_planes_past_the_last_whole_vector_are_not_written(cpu_family, lanes, registers, columns):
    pd = planned(cpu_family, conv(1, 8, columns, 8, "abx", "any", "abx"), lanes=lanes, vector_registers=registers)
    assert columns % pd.chosen_plan.launches[-1].plan.tile.nr and error(pd) < BOUND


@pytest.mark.parametrize(
    ("depth", "weights", "options"),
    [(3, "any", {"padding": 1}), (2, "abx", {"padding": ((2, 0), (0, 1), (1, 1)), "strides": (2, 1, 1)})],
)
def test_a_volume_is_summed_directly_along_its_depth(cpu_family, depth, weights, options):
    src, weights = pl.MemoryDesc((2, 32, 5, 6, 9), "f32", "axb"), pl.MemoryDesc((20, 32, depth, 3, 3), "f32", weights)
    op = pl.ConvForward(src, weights, pl.MemoryDesc((20,)), algorithm="winograd", **options)
    attr = pl.Attr([pl.PostSum(), pl.PostBinary("add", pl.MemoryDesc((2, 1, op.dst.dims[2], 1, 1)))])
    assert error(pl.PrimitiveDesc(cpu_family, op, attr, impl=IMPL), misalign=1) < BOUND


def test_every_candidate_plan_shares_one_program(cpu_family):
    """How many candidates there are depends on the processor: 3 with AVX-512, and more with narrower vectors."""
    found = variants(cpu_family, conv(3, 134, 80, 12), impl=IMPL)
    assert len(found) >= 3 and len({pl.Primitive(pd).source for pd in found}) == 1
    assert all(error(pd) < BOUND for pd in [*found, planned(cpu_family, found[0].op, compute_units=7)])


@pytest.mark.parametrize(("dtype", "weights", "padding"), [("f32", "abx", ((3, 0), (1, 4))), ("bf16", "any", 1)])
def test_backward_data(cpu_family, dtype, weights, padding):
    forward = conv(2, 18, 21, (7, 10), "axb", weights, "axb", dtype, padding=padding)
    op = dataclasses.replace(forward.backward("data"), diff_src=pl.MemoryDesc(forward.src.dims, "f32", "axb"))
    assert error(pl.PrimitiveDesc(cpu_family, op, impl=IMPL)) < BOUND


@pytest.mark.parametrize("sizes", [(5, 5), (4, 6)])
def test_the_least_accurate_tiles_keep_half_the_bound_on_a_deep_layer(cpu_family, sizes):
    pd = planned(cpu_family, conv(1, 2048, 16, 20), sizes=sizes)
    after_relu = np.maximum(np.random.default_rng(1).standard_normal(pd.op.src.dims), 0)
    assert max(error(pd), error(pd, src=after_relu)) < BOUND / 2


def test_an_infinity_spoils_only_the_tiles_that_read_it(cpu_family):
    pd = planned(cpu_family, conv(1, 1, 1, 10, padding=0, bias=False), sizes=(4, 4))
    src = np.ones((1, 1, 10, 10))
    src[0, 0, 1, 1] = np.inf
    dst = run(pd, src=src, weights=np.ones((1, 1, 3, 3)))["dst"][0, 0]
    assert not np.isfinite(dst[:4, :4]).any()
    dst[:4, :4] = 9
    np.testing.assert_allclose(dst, 9, rtol=BOUND)


@pytest.mark.parametrize(
    ("op", "chosen"),
    [
        (conv(1, 64, 64, 56, algorithm="auto"), "winograd"),
        (conv(8, 256, 256, 14, weights="abx", algorithm="auto"), "winograd"),
        (conv(1, 64, 64, 56, algorithm="direct"), "direct"),
        (conv(1, 3, 64, 224, algorithm="auto"), "direct"),  # the transforms cost more than the products
        (conv(1, 8, 8, 6, algorithm="auto"), "direct"),
        (conv(1, 512, 512, 2, algorithm="auto"), "direct"),  # the larger weights take longer to read
        (conv(1, 512, 512, 7, weights="abx", algorithm="auto"), "direct"),  # or to transform
    ],
)
def test_the_choice_of_algorithm(cpu_family, monkeypatch, op, chosen):
    facts = {"compute_units": 2, "lanes": 8, "vector_registers": 16, "cache": 2**25}
    monkeypatch.setattr(cpu_family.backend, "device", dataclasses.replace(cpu_family.backend.device, **facts))
    pd = pl.PrimitiveDesc(cpu_family, op)
    assert (pd.algorithm, pd.impl_name == IMPL) == (chosen, chosen == "winograd")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"strides": 2}, "strides are"),
        ({"dilation": (1, 2)}, "dilation is"),
        ({"dtype": "s8"}, "src is s8"),
        ({"dtype": "f64"}, "f64"),
        ({"semiring": "max_plus", "algorithm": "auto"}, "semiring"),
    ],
)
def test_it_declines_with_a_reason(cpu_family, change, reason):
    descs = (pl.MemoryDesc(dims, change.get("dtype", "f32")) for dims in [(1, 64, 9, 9), (64, 64, 3, 3)])
    options = {"algorithm": "winograd"} | {key: value for key, value in change.items() if key != "dtype"}
    op = pl.ConvForward(*descs, dst=pl.MemoryDesc((1, 64, 7, 7)) if change.get("dtype") == "s8" else None, **options)
    with pytest.raises(Declined, match=reason):
        next(iter(cpu.winograd_cpu.plans(op, pl.Attr(), cpu_family.backend.device)))


def test_it_declines_what_no_buffer_holds(cpu_family):
    device = dataclasses.replace(cpu_family.backend.device, max_allocation=2**18)
    with pytest.raises(Declined, match="transformed tensors take"):
        next(iter(cpu.winograd_cpu.plans(conv(1, 80, 80, 8), pl.Attr(), device)))


@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_a_changing_batch_keeps_its_programs(cpu_family, layout):
    device, sources = cpu_family.backend.device, set()
    for batch in (1, 2, 3, 17, 64):
        op = conv(batch, 64, 64, 28, layout, algorithm="auto").with_varying({"src": [0], "dst": [0]})
        plan = next(iter(cpu.winograd_cpu.plans(op, pl.Attr(), device)))
        sources |= {render(launch, False) for launch in launches_to_run(plan, device)}
    assert len(sources) == 2


def test_a_named_batch_keeps_its_weights_packed(cpu_family):
    batch = pl.Dim("batch")
    src, weights = pl.MemoryDesc((batch, 64, 28, 28), layout="any"), pl.MemoryDesc((64, 64, 3, 3), layout="any")
    pd = pl.PrimitiveDesc(cpu_family, pl.ConvForward(src, weights, padding=1, algorithm="winograd"))
    assert pd.descs["weights"].layout == "packed"


@pytest.mark.parametrize("units", [2, 16, 64])
@pytest.mark.parametrize(("lanes", "registers"), [(8, 16), (16, 32)])
@pytest.mark.parametrize("gradient", [False, True])
def test_the_largest_share_is_near_the_mean(cpu_family, units, lanes, registers, gradient):
    facts = {"compute_units": units, "lanes": lanes, "vector_registers": registers}
    device, checked = dataclasses.replace(cpu_family.backend.device, **facts), 0
    for case in expand(["--conv", "--mb=1,8", "--batch=resnet50", "--batch=vgg19"]):
        if case.op.weights.dims[2:] == (3, 3) and case.op.src.dims[1] > 3:
            op = dataclasses.replace(case.op, algorithm="winograd", training=False)
            op, planner = (op.backward("weights"), winograd_gradient_cpu) if gradient else (op, cpu.winograd_cpu)
            launch = next(iter(planner.plans(op, pl.Attr(), device))).launches[0]
            (across, down), tiles, panels = launch.grid, launch.scalars["tiles"], launch.plan.panels
            if tiles * panels >= 8 * units:
                assert across * down <= units
                assert -(-tiles // down) * -(-panels // across) <= 1.15 * tiles * panels / units, case.name
                checked += 1
    assert checked >= 12
