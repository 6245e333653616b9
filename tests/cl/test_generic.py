"""The generic convolution and matmul kernels, which must take every valid problem."""

import pytest
from hypothesis import given, settings

import primlib as pl
from primlib.cl.plan import Launch
from tests import strategies
from tests.support import check

M = pl.MemoryDesc


@pytest.mark.parametrize("direction", ["forward", "data", "weights"])
def test_conv(cpu_family, direction):
    @settings(max_examples=5)
    @given(strategies.with_attrs(strategies.convs([direction])))
    def matches_reference(problem):
        check(pl.PrimitiveDesc(cpu_family, *problem, impl="cl:conv:ref"))

    matches_reference()


@settings(max_examples=6)
@given(strategies.with_attrs(strategies.matmuls(dtypes=("f32", "f16", "bf16"))))
def test_matmul(cpu_family, problem):
    check(pl.PrimitiveDesc(cpu_family, *problem, impl="cl:matmul:ref"))


def test_conv_with_64_bit_indices(cpu_family, monkeypatch):
    """Negative coordinates wrap differently in a wider type."""
    monkeypatch.setattr(Launch, "index_type", "ulong")
    op = pl.ConvBackwardData(M((2, 4, 7, 5)), M((6, 2, 3, 2)), M((2, 6, 3, 3)), strides=(3, 2), padding=1, groups=2)
    pd = pl.PrimitiveDesc(cpu_family, op, impl="cl:conv:ref")
    assert "ulong index_t" in pl.Primitive(pd).source
    check(pd)
