import itertools

from hypothesis import given
from hypothesis import strategies as st

import primlib as pl
from primlib.interop.torch.device.pool import SMALL, BlockPool

SIZES = st.integers(0, 1000) | st.integers(SMALL - 300, SMALL + 300) | st.integers(0, 2**21)


@given(st.lists(st.tuples(SIZES, st.none() | st.integers(0, 50)), max_size=40))
def test_blocks_lie_apart_and_all_come_back(requests):
    pool = BlockPool(pl.Engine("cpu"))
    pool.limit = 2**27
    blocks = []
    for nbytes, dropped in requests:
        blocks.append(pool.allocate(nbytes))
        assert nbytes <= blocks[-1].nbytes <= blocks[-1].buffer.nbytes - blocks[-1].offset
        if dropped is not None:
            del blocks[dropped % len(blocks)]
        ranges = sorted((block.buffer.address + block.offset, block.nbytes) for block in blocks)
        assert all(start + size <= following for (start, size), (following, _) in itertools.pairwise(ranges))
        assert pool.allocated == sum(size for _, size in ranges)
    blocks.clear()
    pool.release_unused()
    assert (pool.allocated, pool.reserved) == (0, 0)
