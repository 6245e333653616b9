"""A new size of a varying dim takes the source that an earlier size rendered."""

import pytest

import primlib as pl
from primlib.cl.outline import outline
from primlib.cl.profiles import ProfileBackend, profile_engine
from tests.cl.elementwise.test_varying_dims import CPU
from tests.support import check

D = pl.MemoryDesc
B, L = pl.Dim("batch"), pl.Dim("length")
OPS = [
    pl.Binary(D((B, L, 20)), D((1, L, 20)), algorithm="add"),
    pl.EltwiseForward(D((B, L)), algorithm="relu"),
    pl.Gather(D((50, 12)), D((B * L, 1), "s32")),
    pl.Concat([D((B, L, 8)), D((B, 3, 8))], axis=1),
    pl.SoftmaxForward(D((B, L, 32)), axis=2),
    pl.LayerNormForward(D((B, L, 32))),
]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.family)
@pytest.mark.parametrize("engine", [pl.Engine.from_backend(ProfileBackend(CPU)), profile_engine("h100")], ids=str)
def test_a_new_size_is_not_rendered(engine, op):
    first, second = (pl.PrimitiveDesc(engine, op.at({"batch": b, "length": n})) for b, n in [(3, 7), (5, 31)])
    assert first.sources[0] is second.sources[0]


def test_an_outline_keeps_what_a_source_may_show():
    desc = D((L, 20))
    assert outline(desc.at({"length": 5})) == outline(desc.at({"length": 9}))
    different = [desc.at({"length": 5}), desc.at({"length": 1}), D((L, 21)).at({"length": 5}), D((5, 20)), 0.0, -0.0]
    assert len(set(map(outline, different))) == len(different)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("period", [1, 7], ids=["equal", "unequal"])
def test_the_kernels_of_a_long_concat_share_their_source(opencl, axis, period):
    sizes = [16 + number % period for number in range(121)]
    op = pl.Concat([D((8, size) if axis else (size, 8)) for size in sizes], axis=axis)
    pd = pl.PrimitiveDesc(opencl, op)
    assert len(pd.sources) > 5 and len({id(source) for source in pd.sources}) == 2  # the last has fewer parts
    check(pd)


def test_each_part_of_a_long_concat_has_its_own_scale(cpu_family):
    op = pl.Concat([D((2, 0 if number == 3 else 8)) for number in range(45)])
    check(pl.PrimitiveDesc(cpu_family, op, pl.Attr(scales=dict.fromkeys(op.sources, pl.Quant()))))
