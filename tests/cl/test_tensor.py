"""Tensors with varying dims: their offsets, and the scalars that a launch gathers for them."""

import itertools

import pytest

import primlib as pl
from primlib.cl.codegen.runtime_dims import following, with_size_factors
from primlib.cl.index import argument, var
from primlib.cl.plan import Launch, Tensor, scalars_in
from primlib.cl.profiles import profile_engine
from primlib.planning.require import resolve_layouts, with_varying_dims

D = pl.MemoryDesc
COORDINATES = [var("b"), var("m"), var("k")]


@pytest.mark.parametrize("layout", ["abc", "acb", "cba", "aBc4b", "ABc2a4b", "Cab2c"])
@pytest.mark.parametrize("varying", [[0], [1], [2], [0, 2], [0, 1, 2]])
def test_one_offset_is_right_at_every_size(layout, varying):
    texts = set()
    for size in (1, 3, 8):
        fixed = D([size if dim in varying else 5 for dim in range(3)], layout=layout)
        offset = Tensor("src", fixed.with_varying(varying)).at(COORDINATES)
        texts.add(str(offset))
        for b, m, k in itertools.product(*map(range, fixed.dims)):
            assert offset.substitute(b=b, m=m, k=k, **offset.arguments).constant == fixed.offset([b, m, k])
    assert len(texts) == 1


def test_only_a_stride_over_a_varying_dim_is_a_scalar():
    src = Tensor("src", D((7, 20, 64)).with_varying([1]))
    assert str(src.at(COORDINATES)) == "m * 64 + (b * stride0_of_src) * 8 + k"
    assert (src.size(0), str(src.size(1))) == (7, "size1_of_src")
    assert str(Tensor("bias", D((1, 20, 1)).with_varying([1])).at(COORDINATES)) == "m"


def test_a_launch_gathers_its_scalars():
    src = Tensor("src", D((7, 20, 64)).with_varying([1]))
    launch = Launch("", None, (src,), (1,), (1,), {"own": 3}, indices=[src.size(1), argument("tiles", 5) * 2, 9])
    assert launch.scalars == {"own": 3, "size1_of_src": 20, "stride0_of_src": 160, "tiles": 5}


@pytest.mark.parametrize(
    ("desc", "factor"),
    [
        (D((2, 256)).with_varying([1]), 1),
        (D((2, pl.Dim("n", multiple_of=12))).at({"n": 24}), 4),
        (with_size_factors(D((2, 256)).with_varying([1])), 8),
        (with_size_factors(D((2, 260)).with_varying([1])), 1),
        (with_size_factors(D((2, 64)).with_varying([1])), 1),
    ],
)
def test_a_source_assumes_only_the_factors_that_were_promised(desc, factor):
    stride = Tensor("src", desc).stride(0)
    assert scalars_in(stride) == {"stride0_of_src": desc.dims[1] // factor}
    assert stride.is_multiple_of(factor) and not stride.is_multiple_of(2 * factor)


def test_a_dim_that_may_broadcast_stays_fixed():
    def varying(rows, full):
        part, whole = D((rows, 4)).with_varying([0]), D((full, 4)).with_varying([0])
        op, attr = pl.Binary(whole, part, whole, algorithm="add"), pl.Attr([pl.PostBinary("mul", part)])
        descs = resolve_layouts(op, attr)
        assert not any(desc.varying for desc in descs.values())
        return {name for name, desc in with_varying_dims(op, attr, descs).items() if desc.varying}

    assert varying(1, 5) == {"src_0", "dst"}
    assert varying(1, 1) == varying(5, 5) == {"src_0", "src_1", "dst", "post_op_0"}


def test_scales_follow_the_dims_that_they_span():
    model = D((3, 5, 7)).with_varying([0, 2])
    assert list(following(Tensor("scales", D((1, 5, 7))), model).desc.varying) == [2]


def test_a_plug_in_sees_no_varying_dim():
    seen = []
    plugged = pl.plugin.implementation("mine")(lambda op, attr, device: seen.append((op, attr)) or [])
    desc = D((3, 4)).with_varying([1])
    device = profile_engine("h100").backend.device
    assert not list(plugged.plans(pl.Reorder(desc, desc), pl.Attr([pl.PostBinary("add", desc)]), device))
    assert seen == [(pl.Reorder(D((3, 4)), D((3, 4))), pl.Attr([pl.PostBinary("add", D((3, 4)))]))]
