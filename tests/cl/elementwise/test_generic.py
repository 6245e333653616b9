import numpy as np
import pytest
from hypothesis import given, settings

import primlib as pl
from tests.strategies import eltwises, reorders, with_attrs
from tests.support import check

LARGE = np.array([2**24 + 1, -(2**24) - 1, 2**31 - 2, -(2**31), 3, -4] * 2).reshape(3, 4)


@settings(max_examples=6)
@given(with_attrs(eltwises() | reorders(dtypes=("f32", "f16", "bf16", "s8"))))
def test_matches_reference(cpu_family, problem):
    impl = "cl:reorder:ref" if isinstance(problem[0], pl.Reorder) else "cl:eltwise:ref"
    check(pl.PrimitiveDesc(cpu_family, *problem, impl=impl))


@pytest.mark.parametrize(("impl", "layout"), [("ref", "ba"), ("vector", "ab"), ("transpose_gpu", "ba")])
def test_reorder_keeps_every_bit_of_s32(gpu_family, impl, layout):
    op = pl.Reorder(pl.MemoryDesc((3, 4), "s32"), pl.MemoryDesc((3, 4), "s32", layout))
    check(pl.PrimitiveDesc(gpu_family, op, impl=f"cl:reorder:{impl}"), src=LARGE)


@pytest.mark.parametrize("impl", ["ref", "vector"])
def test_relu_keeps_every_bit_of_s32(gpu_family, impl):
    op = pl.EltwiseForward(pl.MemoryDesc((3, 4), "s32"), algorithm="relu")
    check(pl.PrimitiveDesc(gpu_family, op, impl=f"cl:eltwise:{impl}"), src=LARGE)
