import itertools
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primlib.bench.parse.grammar import expand
from primlib.cl.cores.gemm_cpu.blocking import MicroTile, choose_block, choose_threads, choose_tile
from primlib.cl.cores.gemm_cpu.gemm import CpuGemm
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.direct_cpu import direct_cpu
from primlib.cl.ops.matmul.panel_cpu import panel_cpu
from tests.cl.gemm_cpu.devices import cpu

sizes = st.integers(1, 40) | st.integers(1, 10**6)
devices = st.builds(cpu, st.sampled_from([4, 8, 16]), st.sampled_from([16, 32]), st.integers(1, 256))


@pytest.mark.parametrize(
    ("device", "tile"),
    [(cpu(4, 32), MicroTile(6, 4, 4)), (cpu(8, 16), MicroTile(6, 2, 8)), (cpu(16, 32), MicroTile(6, 4, 16))],
)
def test_a_large_product_gets_the_full_tile(device, tile):
    assert choose_tile(device, 1000, 1024) == tile


@pytest.mark.parametrize(("rows", "height"), [(1, 1), (4, 4), (7, 4), (36, 6), (49, 5)])
def test_few_rows_get_a_tile_that_wastes_little(rows, height):
    assert choose_tile(cpu(8, 16), rows, 1024).mr == height


@given(devices, sizes, sizes, sizes, st.lists(sizes, min_size=1, max_size=3), st.booleans())
def test_every_share_fits_the_registers_and_the_buffers(device, batches, rows, columns, nest, k_varies):
    tile, k = choose_tile(device, rows, columns), math.prod(nest)
    block = choose_block(tile, columns, nest, 288, 36 * 1024, 48 * 1024, k_varies)
    tiles, panels = ceil_div(rows, tile.mr), ceil_div(columns, tile.nr)
    across, down, splits = choose_threads(device, block, batches, tiles, panels, k, may_split=k_varies)
    assert tile.accumulators + tile.vectors + 1 <= device.vector_registers
    assert block.kc <= 288 and block.kc % block.k_step == 0 == block.k_period % block.k_step
    assert across <= panels <= across * block.panels and down <= tiles
    assert splits <= ceil_div(k, block.k_granule)
    assert tiles <= down * block.tiles or (block.kc == k and not k_varies)
    assert 4 * block.panels * tile.nr * (block.kc + block.tiles * tile.mr) <= 512 * 1024


def shares(size, parts):
    return [(part + 1) * size // parts - part * size // parts for part in range(parts)]


def loads(gemm, units):
    """The steps of each compute unit, if each work-item goes to the one that is free first."""
    contraction, tile, threads = gemm.contraction, gemm.tile, gemm.threads
    along_k = shares(ceil_div(contraction.k, gemm.block.k_granule), threads.splits) * contraction.batches
    along_m = shares(ceil_div(contraction.m, tile.mr), threads.along_m)
    along_n = shares(ceil_div(contraction.n, tile.nr), threads.along_n)
    busy = [0] * units
    for work in itertools.product(along_k, along_m, along_n):
        busy[busy.index(min(busy))] += math.prod(work)
    return busy


def products(gemm):
    return gemm.contraction.batches * gemm.contraction.m * gemm.contraction.n * gemm.contraction.k


@pytest.mark.parametrize(
    ("implementation", "device", "line"),
    [
        (direct_cpu, cpu(8, 16), "--conv --mb=8 --dir=FWD_B,BWD_W --batch=resnet50"),
        (direct_cpu, cpu(16, 32), "--conv --mb=8 --dir=BWD_D --batch=resnet50"),
        (panel_cpu, cpu(16, 32), "--matmul 1024x1024:1024x1024 4096x4096:4096x4096 96x128x64:96x64x128 --batch=bert"),
    ],
)
def test_the_largest_share_is_near_the_mean(implementation, device, line):
    cases = list(expand(line.split()))
    for units in (2, 16, 64):
        wider = replace(device, compute_units=units)
        plans = [next(iter(implementation.plans(case.op, case.attr, wider))) for case in cases]
        gemms = [launch.plan for plan in plans for launch in plan.launches if isinstance(launch.plan, CpuGemm)]
        # Enough work is two million multiply-adds for each unit.
        busy = [loads(gemm, units) for gemm in gemms if products(gemm) >= units * 2e6]
        assert len(busy) >= 3 and max(max(own) / (sum(own) / units) for own in busy) <= 1.15
