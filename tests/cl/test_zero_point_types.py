"""A zero point of 4 bits shares its byte, so no implementation may read it as a whole one."""

import contextlib

import pytest

import primlib as pl
from primlib.planning.dispatch import implementations_of
from tests.support import check

D = pl.MemoryDesc
WEIGHTS = D((16, 16, 3, 3), "s8", "any")
PRODUCTS = {
    "matmul": pl.Matmul(D((24, 8), "s8"), D((8, 16), "s8"), dst=D((24, 16))),
    "conv": pl.ConvForward(D((1, 16, 5, 5), "s8", "any"), WEIGHTS, dst=D((1, 16, 3, 3))),
    "padded": pl.ConvForward(D((1, 16, 5, 5), "u8", "any"), WEIGHTS, dst=D((1, 16, 5, 5), "f32", "any"), padding=1),
}


@pytest.mark.parametrize("argument", ["src", "weights"])
@pytest.mark.parametrize("kind", PRODUCTS)
@pytest.mark.usefixtures("unoptimised")
def test_every_implementation_reads_a_zero_point_of_4_bits(opencl, kind, argument):
    op, attr = PRODUCTS[kind], pl.Attr(zero_points={argument: pl.Quant(dtype="s4")})
    accepted = []
    for implementation in implementations_of(opencl, op, attr):
        with contextlib.suppress(pl.Unimplemented):
            accepted.append(pl.PrimitiveDesc(opencl, op, attr, impl=implementation.name))
    assert len(accepted) > 1
    for pd in accepted:
        check(pd, **{f"{argument}_zero_points": [-3]})
