import pytest
from hypothesis import given, settings

from tests.cl.gemm_cpu.devices import RESIDUAL, conv, matmul, planned, widths
from tests.strategies import convs
from tests.support import check


@settings(max_examples=10)
@given(convs(groups=(19, 2, 32), channels=(1,), dtypes=("f32", "f32", "bf16")), widths)
def test_any_depthwise_convolution(cpu_family, op, lanes):
    pd = planned(cpu_family, op, lanes=lanes)
    assert pd.chosen_plan.label == "depthwise"
    check(pd, misalign=1)


@pytest.mark.parametrize(
    "op",
    [
        conv((2, 3, 11, 43), (3, 1, 3, 3), None, padding=1, groups=3),
        conv((2, 19, 5, 11), (19, 1, 3, 3), padding=1, groups=19),
        conv((2, 9, 5, 6), (18, 1, 3, 3), padding=1, groups=9),  # two outputs for each input
        conv((1, 2, 1), (2, 1, 1), groups=2),
    ],
)
def test_overlapping_vectors_and_strips_add_to_dst_once(cpu_family, op):
    pd = planned(cpu_family, op, RESIDUAL)
    assert pd.chosen_plan.label == "depthwise"
    check(pd)


@pytest.mark.parametrize(("lanes", "m", "n"), [(8, 2, 24), (16, 11, 37), (8, 50, 1)])
def test_few_rows_or_columns_are_dot_products(cpu_family, lanes, m, n):
    pd = planned(cpu_family, matmul(m, 77, n, "ab", "ba"), RESIDUAL, lanes)
    assert pd.chosen_plan.label == "dots"
    check(pd)
