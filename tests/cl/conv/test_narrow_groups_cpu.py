import pytest

import primlib as pl
from primlib.cl.ops.conv.narrow_groups_cpu import narrow_groups_cpu
from primlib.planning.require import Declined
from tests.cl.gemm_cpu.devices import cpu
from tests.support import check

D = pl.MemoryDesc
IMPL = "cl:conv:narrow_groups_cpu"


def conv(image, weights, groups, layout="axb", weights_layout="any", **options):
    src, bias = D(image, "f32", layout), D((image[1],))
    return pl.ConvForward(src, D(weights, "f32", weights_layout), bias, groups=groups, **options)


@pytest.mark.parametrize(
    "op",
    [
        conv((2, 32, 5, 17), (32, 4, 3, 3), 8, padding=1),
        conv((1, 16, 6, 9), (4, 4, 4, 2, 3), 4, strides=2, dilation=(1, 2), padding=((0, 1), (3, 2))),
        conv((3, 16, 31), (16, 2, 7), 8, padding=((4, 0),)),
        conv((1, 16, 3, 4, 2), (16, 2, 3, 2, 1), 8, padding=(1, 0, 0)),
    ],
)
def test_windows_of_each_rank(cpu_family, op):
    attr = pl.Attr([pl.PostSum(), pl.PostEltwise("relu"), pl.PostBinary("add", op.dst.with_layout("abx"))])
    check(pl.PrimitiveDesc(cpu_family, op, attr, impl=IMPL), misalign=1)


@pytest.mark.parametrize("groups_in_vector", [1, 2])
def test_wider_groups_with_one_source_for_every_batch(cpu_family, groups_in_vector):
    width = cpu_family.backend.device.lanes // groups_in_vector
    ops = [conv((batch, 4 * width, 4, 15), (4 * width, width, 3, 3), 4, padding=1) for batch in (1, 3)]
    one, three = (pl.PrimitiveDesc(cpu_family, op) for op in ops)
    assert three.impl_name == IMPL and one.sources == three.sources
    check(three)


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (conv((1, 48, 8, 8), (48, 3, 3, 3), 16), "with 3 inputs"),
        (conv((1, 12, 8, 8), (12, 4, 3, 3), 3), "multiple of 16"),
        (conv((1, 16, 8, 8), (16, 4, 3, 3), 4, "abx"), "channels last"),
        (conv((1, 16, 8, 8), (16, 4, 3, 3), 4, weights_layout="abx"), "the layout any"),
        (conv((1, 16, 20), (16, 4, 9), 4), "at most 7"),
    ],
)
def test_what_it_declines(op, reason):
    with pytest.raises(Declined, match=reason):
        list(narrow_groups_cpu.plans(op, pl.Attr(), cpu(16, 32)))
