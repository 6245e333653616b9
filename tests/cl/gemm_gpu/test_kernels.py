"""The GPU family's contraction core, through matmul and convolution."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib.cl.cores.gemm_gpu import mma
from primlib.cl.cores.gemm_gpu.tensor_core import TensorCore
from primlib.cl.cores.gemm_gpu.tiles import FMA_CLASSES
from primlib.cl.cores.gemm_gpu.unit_tiles import MMA_CLASS
from primlib.cl.driver import probes
from primlib.cl.driver.executable import Kernel
from primlib.cl.index import var
from primlib.cl.profiles import PROFILES, ProfileBackend, profile_engine
from primlib.errors import Refused
from tests.cl.plans import variants
from tests.strategies import convs, matmuls, with_attrs
from tests.support import check, run

D = pl.MemoryDesc
COMMON = ("plain", "channels_last", "any")
VARIANTS = [("f32", "strict", "tiled"), ("bf16", "strict", "mma"), ("f32", "tf32", "mma")]


def alternatives(pd):
    return variants(pd.engine, pd.op, pd.attr, impl=pd.impl_name)


def kernel_of(pd):
    return pd.chosen_plan.launches[0].plan


def describe(engine, op, attr, variant):
    primitive = "matmul" if isinstance(op, pl.Matmul) else "conv"
    return pl.PrimitiveDesc(engine, op, attr, impl=f"cl:{primitive}:{variant}_gpu")


@pytest.fixture
def as_nvidia(gpu_family, monkeypatch):
    """The device at hand with NVIDIA's tiles, which include every other class's."""
    monkeypatch.setattr(gpu_family.backend, "device", dataclasses.replace(gpu_family.backend.device, vendor="nvidia"))
    return gpu_family


@pytest.mark.parametrize(("dtypes", "variant"), [(("f32", "f32", "f16"), "tiled"), (("f16", "bf16", "f32"), "mma")])
@settings(max_examples=5)
@given(data=st.data())
def test_random_problems(gpu_family, dtypes, variant, data):
    kinds = data.draw(st.sampled_from([COMMON, (*COMMON, "permuted", "blocked", "strided")]))
    ops = matmuls(kinds=kinds, dtypes=dtypes) | convs(kinds=kinds, dtypes=dtypes, channels=(8, 3, 1, 16, 17))
    op, attr = data.draw(with_attrs(ops))
    try:
        pd = describe(gpu_family, op, dataclasses.replace(attr, fpmath="tf32"), variant)
    except pl.Unimplemented as error:
        assert "split the kernel" in str(error)
        return
    check(pd)


@pytest.mark.parametrize("tile", FMA_CLASSES["nvidia"].tiles, ids=str)
@pytest.mark.usefixtures("unoptimised")
def test_every_fma_tile(as_nvidia, tile):
    layouts = ("ab", "ba") if tile.k == 16 else ("ba", "ab")
    op = pl.Matmul(D((tile.m + 12, 76), "f32", layouts[0]), D((76, tile.n + 20), "f32", layouts[1]))
    pd = describe(as_nvidia, op, pl.Attr([pl.PostSum(2)] * (tile.m <= 32)), "tiled")
    check(next(other for other in alternatives(pd) if kernel_of(other).tile == tile))


@pytest.mark.parametrize("label", ["32x32x16/16x32", "32x32x32/16x32 in 4 slices", "8x4x4 in registers"])
@pytest.mark.usefixtures("unoptimised")
def test_a_long_epilogue_takes_every_sum_once(as_nvidia, label):
    op = pl.Matmul(D((35, 40)), D((40, 37)), D((1, 37)))
    pd = describe(as_nvidia, op, pl.Attr([pl.PostSum(2), pl.PostEltwise("gelu_erf")]), "tiled")
    check(next(other for other in alternatives(pd) if other.plan.label == label), rtol=1e-5, atol=1e-6)


@pytest.mark.usefixtures("unoptimised")
def test_a_tile_of_one_row_loads_no_vector_along_the_rows(gpu_family):
    op = pl.Matmul(D((4, 40), "f32", "ba"), D((40, 8)))
    pd = describe(gpu_family, op, pl.Attr(), "tiled")
    check(next(other for other in alternatives(pd) if str(kernel_of(other).tile) == "1x4x8 in registers"))


def test_narrow_groups_need_no_local_memory(gpu_family):
    def resnext(batch, size):
        return pl.ConvForward(
            D((batch, 32, size, size), "f32", "any"), D((32, 4, 3, 3), "f32", "any"), groups=8, padding=1
        )

    assert "in registers" in pl.PrimitiveDesc(profile_engine("h100"), resnext(32, 56)).plan.label
    pd = describe(gpu_family, resnext(2, 5), pl.Attr(), "tiled")
    check(next(other for other in alternatives(pd) if str(kernel_of(other).tile) == "8x4x4 in registers"))


def test_a_gpu_whose_local_memory_is_ordinary_memory_stages_nothing():
    pd = pl.PrimitiveDesc(profile_engine("mali-g610"), pl.Matmul(D((512, 512)), D((512, 512))))
    assert {kernel_of(other).local_bytes for other in alternatives(pd)} == {0}


def test_intels_vector_engines_do_not_count_as_whole_compute_units():
    op = pl.ConvForward(D((32, 256, 14, 14), "f32", "any"), D((256, 256, 3, 3), "f32", "any"), algorithm="direct")
    assert "split" not in pl.PrimitiveDesc(profile_engine("a770"), op).plan.label


@pytest.mark.parametrize("layout", ["ab", "ba"])
@pytest.mark.parametrize("profile", ["h100", "mi210", "rx7900", "a770"])
def test_the_copies_of_every_tile_cover_it_once(profile, layout):
    for types, variant in ("f32 f32", "tiled"), ("bf16 s8", "mma"), ("u8 s8", "mma"), ("u8 s8", "dot"):
        op = pl.Matmul(*(D((256, 256), dtype, layout) for dtype in types.split()), dst=D((256, 256)))
        pd = describe(profile_engine(profile), op, pl.Attr(), variant)
        for kernel in {kernel_of(other).tile: kernel_of(other) for other in alternatives(pd)}.values():
            for loader in [operand.loader for operand in kernel.operands] if kernel.local_bytes else []:
                rows, terms = (1, loader.width) if loader.along_k else (loader.width, 1)
                assert max(copy.row.high for copy in loader.copies) + rows == loader.rows
                assert max(copy.k.high for copy in loader.copies) + terms == kernel.depth
                assert len(loader.copies) * loader.width * kernel.tile.threads == loader.rows * kernel.depth


def test_nvidia_has_every_tile():
    shapes = {name: {str(tile) for tile in table.tiles} for name, table in FMA_CLASSES.items()}
    assert set().union(*shapes.values()) == shapes["nvidia"]


@pytest.mark.parametrize(("number", "tile"), list(enumerate(MMA_CLASS.tiles)), ids=str)
@pytest.mark.usefixtures("unoptimised")
def test_every_mma_tile(gpu_family, number, tile):
    dtype, layout = ("f16", "bf16", "f32")[number % 3], ("ab", "ba")[number % 2]
    op = pl.Matmul(D((tile.m + 8, 296), dtype, layout), D((296, tile.n + 24), dtype, layout))
    pd = describe(gpu_family, op, pl.Attr([pl.PostSum(2)] * (tile.m <= 64), fpmath="tf32"), "mma")
    check(next(other for other in alternatives(pd) if kernel_of(other).tile == tile))


@pytest.mark.parametrize(("dtype", "fpmath", "variant"), VARIANTS)
@pytest.mark.usefixtures("unoptimised")
def test_split_k_applies_post_ops_once_and_repeats_exactly(gpu_family, dtype, fpmath, variant):
    op = pl.Matmul(D((9, 4099), dtype), D((4099, 12), dtype), D((1, 12)), D((9, 12)))
    pd = describe(gpu_family, op, pl.Attr([pl.PostSum(2), pl.PostEltwise("abs")], fpmath=fpmath), variant)
    pd = next(other for other in alternatives(pd) if other.scratchpad_size)
    check(pd)
    noise = {name: np.random.default_rng(1).standard_normal(desc.dims) for name, desc in pd.descs.items()}
    assert run(pd, **noise)["dst"].tobytes() == run(pd, **noise)["dst"].tobytes()


@pytest.mark.parametrize(("dtype", "fpmath", "variant"), VARIANTS[:2])
@pytest.mark.usefixtures("unoptimised")
def test_a_sum_post_op_at_edges_that_cut_a_vector(gpu_family, dtype, fpmath, variant):
    op = pl.Matmul(D((35, 16), dtype), D((16, 37), dtype), D((1, 37)))
    attr = pl.Attr([pl.PostSum(2), pl.PostBinary("add", D((35, 1))), pl.PostEltwise("relu")], fpmath=fpmath)
    pd = describe(gpu_family, op, attr, variant)
    assert not pd.scratchpad_size
    check(pd)


@pytest.mark.parametrize(("dtype", "fpmath", "variant"), VARIANTS[:2])
def test_misaligned_views(gpu_family, dtype, fpmath, variant):
    op = pl.ConvForward(D((2, 16, 6, 6), dtype, "nhwc"), D((16, 16, 3, 3), dtype, "any"), padding=1)
    check(describe(gpu_family, op, pl.Attr(fpmath=fpmath), variant), misalign=1)


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(1, 2, 1), (3, 2, 1), (4, 4, 2), (5, 3, 2)])
@pytest.mark.usefixtures("unoptimised")
def test_strided_backward_data_covers_every_input(gpu_family, kernel, stride, dilation):
    forward = pl.ConvForward(D((2, 4, 23)), D((8, 4, kernel)), strides=stride, dilation=dilation, padding=((2, -1),))
    check(describe(gpu_family, forward.backward("data"), pl.Attr(), "tiled"))


@pytest.mark.parametrize(("dtype", "fpmath", "variant"), VARIANTS)
def test_nan_and_infinity_stay_in_their_row(gpu_family, dtype, fpmath, variant):
    """Tails must be zeros in both factors, and rows past the edge must not be stored."""
    src = np.ones((5, 19), "f4")
    src[1, 18], src[4, 0] = np.inf, np.uint32(0x7F800001).view("f4")  # NaN only in the bits that tf32 drops
    pd = describe(gpu_family, pl.Matmul(D((5, 19), dtype), D((19, 3), dtype)), pl.Attr(fpmath=fpmath), variant)
    got = run(pd, src=src, weights=np.ones((19, 3)))["dst"].astype("f4")
    np.testing.assert_array_equal(got, np.repeat([[19], [np.inf], [19], [19], [np.nan]], 3, 1))


def test_tf32_is_unbiased_and_needs_permission(gpu_family):
    op, rng = pl.Matmul(D((5, 19)), D((19, 3))), np.random.default_rng(0)
    reasons = {entry.name: entry.reason for entry in pl.dispatch(gpu_family, op).entries}
    assert "fpmath is strict" in reasons["cl:matmul:mma_gpu"]
    op = pl.Matmul(D((8, 4096)), D((4096, 8)))
    src, weights = (rng.uniform(1, 4, desc.dims).astype("f4") for desc in (op.src, op.weights))
    got = run(describe(gpu_family, op, pl.Attr(fpmath="tf32"), "mma"), src=src, weights=weights)["dst"]
    np.testing.assert_allclose(got, src.astype("f8") @ weights, rtol=1e-4)  # truncation would lose 7e-4


def test_the_self_check_catches_a_wrong_fragment_layout(gpu_family, monkeypatch):
    assert probes.probe(gpu_family.backend, "mma:f16") == ""
    right = TensorCore.block_origin
    monkeypatch.setattr(TensorCore, "block_origin", lambda unit, name, i: right(unit, name, i % 2 * 2 + i // 2))
    assert "is wrong in" in probes.probe(gpu_family.backend, "mma:f16")


def test_the_self_check_survives_a_compiler_error(gpu_family, monkeypatch):
    monkeypatch.setattr(mma.MmaOperand, "line_of", lambda *args: var("undeclared"))
    assert "did not compile or run" in probes.probe(gpu_family.backend, "mma:f16")


def test_a_failed_self_check_is_the_reason_to_decline():
    engine = pl.Engine.from_backend(
        ProfileBackend(dataclasses.replace(PROFILES["h100"], fault=lambda feature: f"{feature} broke"))
    )
    op = pl.Matmul(D((64, 64), "f16"), D((64, 64), "f16"))
    entries = {entry.name: entry for entry in pl.dispatch(engine, op).entries}
    assert entries["cl:matmul:mma_gpu"].reason == "mma:f16 broke" and entries["cl:matmul:tiled_gpu"].status == "chosen"


def test_the_local_memory_probe(gpu_family):
    assert probes.probe(gpu_family.backend, "local:4096") == ""


@pytest.mark.parametrize("vendor", FMA_CLASSES)
@pytest.mark.parametrize(("max_group", "local_memory"), [(64, 4096), (128, 16384), (1024, 32768)])
def test_plans_respect_the_limits_of_the_device(vendor, max_group, local_memory):
    device = dataclasses.replace(PROFILES["mi210"], vendor=vendor, max_group=max_group, local_memory=local_memory)
    pd = pl.PrimitiveDesc(pl.Engine.from_backend(ProfileBackend(device)), pl.Matmul(D((2048, 2048)), D((2048, 2048))))
    assert pd.impl_name == "cl:matmul:tiled_gpu"
    for other in alternatives(pd):
        assert max(launch.group[0] for launch in other.chosen_plan.launches) <= max_group
        assert kernel_of(other).local_bytes <= local_memory


@pytest.mark.usefixtures("unoptimised")
def test_a_refused_launch_moves_on_to_a_smaller_tile(as_nvidia, monkeypatch):
    enqueue, tried = Kernel.enqueue, []

    def refuse_the_first(kernel, *arguments):
        tried.append(kernel.call.launch.plan.tile)
        if len(tried) == 1:
            raise Refused("out of resources")
        enqueue(kernel, *arguments)

    monkeypatch.setattr(Kernel, "enqueue", refuse_the_first)
    check(pl.PrimitiveDesc(as_nvidia, pl.Matmul(D((2048, 32)), D((32, 2048)))))
    first, second = tried
    assert second.m * second.n < first.m * first.n


def test_batch_sizes_share_a_program():
    def source(batch):
        op = pl.ConvForward(D((batch, 64, 56, 56), "f32", "any"), D((256, 64, 3, 3), "f32", "any"), padding=1)
        return pl.Primitive(pl.PrimitiveDesc(profile_engine("h100"), op)).source

    assert len({source(batch) for batch in range(32, 96, 4)}) <= 3


@pytest.mark.parametrize(
    "op",
    [
        pl.Matmul(D((40, 208), "u8"), D((208, 48), "s8", "any"), dst=D((40, 48), "s32")),
        pl.Matmul(D((37, 70), "s8", "ba"), D((70, 41), "u8"), dst=D((37, 41), "s32", "ba")),
        pl.ConvForward(
            D((2, 16, 5, 5), "u8", "any"), D((24, 16, 3, 3), "s8", "any"), dst=D((2, 24, 3, 3), "s32", "any")
        ),
        pl.DeconvForward(D((2, 16, 3, 3), "u8"), D((24, 16, 3, 3), "s8"), dst=D((2, 24, 5, 5), "s32")),
    ],
    ids=["along k", "transposed", "convolution", "deconvolution"],
)
@pytest.mark.usefixtures("unoptimised")
def test_bytes_on_matrix_units_are_exact(gpu_family, op):
    pd = pl.PrimitiveDesc(gpu_family, op)
    assert pd.impl_name.endswith(":mma_gpu")
    rng = np.random.default_rng(0)
    arrays = {}
    for name in ("src", "weights"):
        desc = op.descs[name]
        lowest = -128 if desc.dtype == "s8" else 0
        arrays[name] = rng.integers(lowest, lowest + 256, desc.dims)
    expected = run(pl.PrimitiveDesc(pl.Engine("cpu"), op), **arrays)
    np.testing.assert_array_equal(run(pd, **arrays)["dst"], expected["dst"])
