import copy
import dataclasses

import numpy as np
import pytest

import primlib as pl
from primlib.cl.ops.conv.winograd.gradient import winograd_gradient_cpu
from tests.cl.winograd.problems import BOUND, conv, error


@pytest.mark.parametrize(
    ("forward", "facts"),
    [
        (conv(2, 39, 83, (9, 14), "abx", "abx", "abx", padding=((4, 0), (1, 2))), {"compute_units": 7}),
        (conv(3, 33, 70, 11, bias=False), {"lanes": 16, "vector_registers": 32}),
        (conv(1, 3, 5, (3, 20), "aBx8b", "abx", "axb", padding=0), {}),
    ],
)
def test_edges_tails_and_layouts(cpu_family, forward, facts):
    pd, device = copy.copy(pl.PrimitiveDesc(cpu_family, forward.backward("weights"))), cpu_family.backend.device
    pd.chosen_plan = next(iter(winograd_gradient_cpu.plans(pd.op, pd.attr, dataclasses.replace(device, **facts))))
    assert error(pd, misalign=1) < BOUND


def test_a_long_sum_keeps_half_the_bound(cpu_family):
    pd = pl.PrimitiveDesc(cpu_family, conv(16, 16, 16, 56, algorithm="auto").backward("weights"))
    after_relu = np.maximum(np.random.default_rng(1).standard_normal(pd.op.src.dims), 0)
    assert max(error(pd), error(pd, src=after_relu)) < BOUND / 2
