import pytest

import primlib as pl
from primlib.cl.device import BANKS
from primlib.cl.profiles import profile_engine
from tests.cl.plans import variants
from tests.support import check

IMPL = "cl:reorder:transpose_gpu"


def reorder(dims, source, target, dtypes=("f32", "f32")):
    return pl.Reorder(pl.MemoryDesc(dims, dtypes[0], source), pl.MemoryDesc(dims, dtypes[1], target))


def test_every_plan(gpu_family):
    for pd in variants(gpu_family, reorder((2, 132, 10, 14), "abx", "axb"), impl=IMPL):
        check(pd)


@pytest.mark.parametrize(
    "op",
    [
        reorder((67, 35), "ab", "ba"),
        reorder((2, 3, 9, 8), "axb", "abx", ("u8", "f32")),
        reorder((2, 20, 5, 4), "abx", "aBx16b", ("f32", "bf16")),
        reorder((2, 20, 5, 8), "aBx8b", "abx", ("f16", "f16")),
        reorder((10, 9, 3, 3), "abx", "ABx4b8a"),
    ],
    ids=str,
)
def test_layouts_and_types(gpu_family, op):
    check(pl.PrimitiveDesc(gpu_family, op, impl=IMPL))


def test_post_ops_on_a_misaligned_view(gpu_family):
    attr = pl.Attr([pl.PostSum(-0.5), pl.PostBinary("add", pl.MemoryDesc((1, 8, 1)))])
    check(pl.PrimitiveDesc(gpu_family, reorder((2, 8, 12), "abx", "axb"), attr, impl=IMPL), misalign=1)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_a_warp_meets_no_bank_twice(dtype):
    for pd in variants(profile_engine("h100"), reorder((512, 512), "ab", "ba", (dtype, dtype)), impl=IMPL):
        plan = pd.chosen_plan.launches[0].plan
        for cell in [cell for move in plan.reads() + plan.writes() for cell in move.cells]:
            assert len({cell.substitute(own=own).constant % BANKS for own in range(BANKS)}) == BANKS
