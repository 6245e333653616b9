import pytest

import primlib as pl
from primlib.cl.profiles import profile_engine


def problems(batch, layout):
    src = pl.MemoryDesc((batch, 32, 28, 28), "f32", layout)
    yield pl.PoolForward(src, algorithm="max", kernel=2, strides=2, training=True)
    yield pl.LrnForward(src, training=True)
    yield pl.ConvForward(src, pl.MemoryDesc((32, 1, 3, 3), "f32", "any"), groups=32, padding=1)


@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_source_does_not_depend_on_the_batch(layout):
    for ops in zip(problems(3, layout), problems(200, layout)):
        small, large = (pl.PrimitiveDesc(profile_engine("h100"), op) for op in ops)
        assert small.impl_name.endswith("_gpu")
        assert pl.Primitive(small).source == pl.Primitive(large).source
        assert pl.Primitive(small.backward()).source == pl.Primitive(large.backward()).source


def test_a_tile_loads_each_input_once_in_whole_vectors():
    *_, conv = problems(2, "axb")
    stencil = pl.PrimitiveDesc(profile_engine("h100"), conv).chosen_plan.launches[0].plan
    _, channels, rows, columns = stencil.tile.extents
    widths = [load.width for load in stencil.unroll()[0].loads()]
    assert widths == [4] * (channels // 4) * ((rows + 2) * (columns + 2) + 9)
