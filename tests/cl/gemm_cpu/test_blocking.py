import itertools
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from primlib.bench.parse.grammar import expand
from primlib.cl.cores.gemm_cpu.blocking import CacheBlock, MicroTile, share_out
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
    assert MicroTile.of(device, 1000, 1024) == tile


@pytest.mark.parametrize(("rows", "height"), [(1, 1), (4, 4), (7, 4), (36, 6), (49, 5)])
def test_few_rows_get_a_tile_that_wastes_little(rows, height):
    assert MicroTile.of(cpu(8, 16), rows, 1024).rows == height


@given(devices, sizes, sizes, sizes, st.lists(sizes, min_size=1, max_size=3), st.booleans())
def test_every_share_fits_the_registers_and_the_buffers(device, batches, rows, columns, nest, is_open):
    tile, depth = MicroTile.of(device, rows, columns), math.prod(nest)
    block = CacheBlock.of(tile, columns, nest, 288, 36 * 1024, is_open)
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.width)
    across, down, slices = share_out(device, block, batches, tiles, panels, depth, may_slice=is_open)
    assert tile.size + tile.vectors + 1 <= device.vector_registers
    assert block.depth <= 288 and block.depth % block.unit == 0 == block.period % block.unit
    assert across <= panels <= across * block.panels and down <= tiles
    assert slices <= ceil_div(depth, block.granule)
    assert tiles <= down * block.tiles or (block.depth == depth and not is_open)
    assert 4 * block.panels * tile.width * (block.depth + block.tiles * tile.rows) <= 512 * 1024


def shares(size, parts):
    return [(part + 1) * size // parts - part * size // parts for part in range(parts)]


def loads(launch, units):
    """The steps of each compute unit, if each work-item goes to the one that is free first."""
    product, (across, down, deep) = launch.plan, launch.grid
    sums, slices, busy = product.sums, launch.scalars.get("slices", 1), [0] * units
    depths = shares(ceil_div(sums.k, product.block.granule), slices) * (deep // slices)
    for work in itertools.product(
        depths, shares(ceil_div(sums.m, product.tile.rows), down), shares(product.panels, across)
    ):
        busy[busy.index(min(busy))] += math.prod(work)
    return busy


@pytest.mark.parametrize(
    ("implementation", "device", "line"),
    [
        (direct_cpu, cpu(8, 16), "--conv --mb=8 --dir=FWD_B,BWD_W --batch=resnet50"),
        (direct_cpu, cpu(16, 32), "--conv --mb=8 --dir=BWD_D --batch=resnet50"),
        (panel_cpu, cpu(16, 32), "--matmul 1024x1024:1024x1024 4096x4096:4096x4096 96x128x64:96x64x128 --batch=bert"),
    ],
)
def test_the_largest_share_is_near_the_mean(implementation, device, line):
    plans = [next(iter(implementation.plans(case.op, case.attr, device))) for case in expand(line.split())]
    products = [own.plan for plan in plans for own in plan.launches if "product" in own.template]
    for units in (2, 16, 64):
        # Enough work is two million multiply-adds for each unit.
        large = [own for own in products if own.sums.batches * own.sums.m * own.sums.n * own.sums.k >= units * 2e6]
        busy = [loads(next(own.launches(replace(device, compute_units=units))), units) for own in large]
        assert len(large) >= 3 and max(max(own) / (sum(own) / units) for own in busy) <= 1.15
