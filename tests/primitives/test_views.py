"""Views that are written with letters, on blocked layouts. tests/test_restate.py has the strided ones."""

import pytest

import primlib as pl
from primlib.primitives.views import View

M = pl.MemoryDesc


@pytest.mark.parametrize("split", ["ochw", ("o", "c", "h", "w")])
def test_only_a_dim_that_stays_whole_keeps_its_blocks(split):
    view = View(("chw", "o"), split, {"c": 4, "h": 3, "w": 2})
    assert view.desc(M((24, 20), "f32", "Ba8b")) == M((20, 4, 3, 2), "f32", "Abcd8a")
    assert view.desc(M((24, 20), "f32", "Ab8a")) is None
