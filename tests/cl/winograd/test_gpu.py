import dataclasses

import pytest

import primlib as pl
from primlib.cl.profiles import profile_engine
from tests.cl.plans import variants
from tests.cl.winograd.problems import BOUND, conv, error

IMPL = "cl:conv:winograd_gpu"


def test_edges_tails_and_the_whole_epilogue(gpu_family):
    op = conv(2, 19, 21, (13, 18), "abx", "abx", "aBx8b", padding=((4, 0), (1, 2)))
    attr = pl.Attr([pl.PostSum(0.5), pl.PostEltwise("relu")], scales={"weights": pl.Quant(mask=1)})
    pd = pl.PrimitiveDesc(gpu_family, op, attr)
    assert pd.impl_name == IMPL and error(pd) < BOUND


def test_backward_data(gpu_family):
    assert error(pl.PrimitiveDesc(gpu_family, conv(2, 8, 12, (7, 5), padding=(0, 3)).backward("data"))) < BOUND


def test_a_deep_layer_keeps_the_bound_whole_and_split(gpu_family):
    found = variants(gpu_family, conv(8, 2048, 8, 16), impl=IMPL)
    whole, split = (next(pd for pd in found if ("split" in pd.chosen_plan.label) == wanted) for wanted in (False, True))
    assert "F(4x4)" in whole.chosen_plan.label and max(error(whole), error(split)) < BOUND / 2


@pytest.mark.parametrize(
    ("op", "attr", "chosen"),
    [
        (conv(64, 512, 512, 28), pl.Attr(), "winograd"),
        (conv(64, 512, 512, 28), pl.Attr(fpmath="tf32"), "direct"),
        (conv(64, 512, 512, 28, dtype="f16"), pl.Attr(), "direct"),
        (conv(64, 64, 64, 56), pl.Attr(), "direct"),  # its transformed tiles take longer to move than to multiply
        (conv(1, 512, 512, 7), pl.Attr(), "direct"),
        (conv(1024, 512, 512, 28), pl.Attr(), "direct"),  # too much scratch
    ],
)
@pytest.mark.parametrize("profile", ["h100", "mi210", "a770"])
def test_auto_needs_a_wide_margin(profile, op, attr, chosen):
    pd = pl.PrimitiveDesc(profile_engine(profile), dataclasses.replace(op, algorithm="auto"), attr)
    assert pd.algorithm == chosen
