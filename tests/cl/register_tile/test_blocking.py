import pytest
from hypothesis import given
from hypothesis import strategies as st

from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.register_tile.blocking import Block, Tile, share_out


def cpu(lanes, registers, units=2):
    return Device("cpu", "unknown", True, "cpu", units, 4096, 2**19, 2**31, 2**25, lanes, registers)


sizes = st.integers(1, 40) | st.integers(1, 10**6)
devices = st.builds(cpu, st.sampled_from([4, 8, 16]), st.sampled_from([16, 32]), st.integers(1, 256))


@pytest.mark.parametrize(
    ("device", "tile"), [(cpu(4, 32), Tile(6, 4, 4)), (cpu(8, 16), Tile(6, 2, 8)), (cpu(16, 32), Tile(6, 4, 16))]
)
def test_a_large_product_gets_the_full_tile(device, tile):
    assert Tile.of(device, 1000, 1024) == tile


@pytest.mark.parametrize(("rows", "height"), [(1, 1), (4, 4), (7, 4), (36, 6), (49, 5)])
def test_few_rows_get_a_tile_that_wastes_little(rows, height):
    assert Tile.of(cpu(8, 16), rows, 1024).rows == height


@given(devices, sizes, sizes, sizes, sizes, sizes)
def test_every_share_fits_the_registers_and_the_buffers(device, batches, rows, columns, segments, terms):
    tile = Tile.of(device, rows, columns)
    block = Block.of(tile, columns, segments, terms)
    across, down, deep = share_out(device, tile, block, batches, rows, columns)
    tiles, panels = ceil_div(rows, tile.rows), ceil_div(columns, tile.width)
    assert tile.size + tile.vectors + 1 <= device.vector_registers
    assert block.segments == 1 or block.terms == terms
    assert across <= panels <= across * block.panels and deep == batches
    assert down <= tiles
    assert tiles <= down * block.tiles or block.depth == segments * terms
    floats = block.depth * (tile.rows + block.panels * tile.width) + block.tiles * block.panels * tile.size * tile.lanes
    assert 4 * floats <= 512 * 1024


@pytest.mark.parametrize("units", [1, 2, 6, 64])
@pytest.mark.parametrize(("rows", "columns"), [(3136, 64), (49, 2048), (1024, 1024)])
def test_the_compute_units_are_kept_busy(units, rows, columns):
    device = cpu(8, 16, units)
    tile = Tile.of(device, rows, columns)
    across, down, _ = share_out(device, tile, Block.of(tile, columns, 1, 512), 1, rows, columns)
    assert across * down >= 0.85 * ceil_div(across * down, units) * units
