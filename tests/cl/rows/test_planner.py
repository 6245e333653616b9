"""What can be read off plans, with nothing compiled."""

import dataclasses
import itertools

import pytest
from hypothesis import given, settings

import primlib as pl
from primlib.cl.codegen.render import render
from primlib.cl.profiles import PROFILES
from primlib.cl.registry import built_in
from primlib.planning.require import Declined
from tests import row_strategies

D = pl.MemoryDesc
GPU = next(iter(PROFILES.values()))
CPU = dataclasses.replace(GPU, family="cpu", is_cpu=True, lanes=8, compute_units=2, cache=2**25)


def plan(op, device, generic=False):
    suffix = ":ref" if generic else f"_{device.family}"
    implementation = next(each for each in built_in(type(op)) if each.name.endswith(suffix))
    return next(iter(implementation.plans(op, pl.Attr(), device)))


@pytest.mark.parametrize("device", [CPU, GPU])
@pytest.mark.parametrize(
    "make, most",
    [
        (lambda n: pl.SoftmaxForward(D((12, n, n))), 3),
        (lambda n: pl.LayerNormForward(D((1, n, 768)), scale=D((768,)), shift=D((768,))), 1),
        (lambda n: pl.GroupNormBackward(D((2, 8, 16 * n)), groups=2, diff_shift=D((8,))), 6),
    ],
)
def test_changing_lengths_share_programs(device, make, most):
    launches = (launch for n in range(2, 202, 3) for launch in plan(make(n), device).launches)
    assert len({render(launch, device is GPU) for launch in launches}) <= most


@pytest.mark.parametrize("cores", [2, 16, 64])
@pytest.mark.parametrize("dims, axes", [((2**25,), 0), ((2**19, 64), 0), ((3, 2**23), 1), ((40000, 768), 1)])
def test_every_core_has_work(cores, dims, axes):
    launch = plan(pl.Reduction(D(dims), axes=axes), dataclasses.replace(CPU, compute_units=cores)).launches[0]
    (items,) = launch.grid
    assert -(-items // cores) <= 1.15 * items / cores


def test_gpu_loads_are_whole_vectors_whichever_axis_is_reduced():
    for axis in 0, 1:
        source = render(plan(pl.Reduction(D((512, 512)), axes=axis), GPU).launches[0], True)
        assert "*(global const float4 *)(src" in source and "barrier" in source


@pytest.mark.parametrize("device, generic", [(CPU, False), (GPU, False), (GPU, True)])
def test_offsets_past_31_bits(device, generic):
    launches = plan(pl.BatchNormForward(D((2**12, 64, 2**14))), device, generic).launches
    assert all(launch.index_type == "ulong" for launch in launches if "src" in [t.name for t in launch.tensors])


def test_reasons():
    with pytest.raises(Declined, match="blocks of 16, which do not fill 17; use a layout without blocks"):
        plan(pl.SoftmaxForward(D((2, 17, 3), layout="aBc16b")), GPU)
    with pytest.raises(Declined, match="at least one element"):
        plan(pl.SoftmaxForward(D((2, 0))), GPU)


@settings(max_examples=60)
@given(row_strategies.problems(sizes=(1, 2, 6, 20, 3000)))
def test_scratch_tensors_never_overlap_in_a_launch(op):
    for device, generic in (CPU, False), (GPU, False), (CPU, True):
        for launch in plan(op, device, generic).launches:
            held = sorted((each.scratch, each.desc.nbytes) for each in launch.tensors if each.scratch is not None)
            assert all(start + size <= following for (start, size), (following, _) in itertools.pairwise(held))
            assert render(launch, False)
