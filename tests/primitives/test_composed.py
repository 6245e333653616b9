"""The ops that are sequences of others: a convolution with a depthwise one, and a reorder with compensation."""

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.bench.run.runner import run_cases
from tests.support import run

D = pl.MemoryDesc
CPU = pl.Engine("cpu")
INT8 = (
    "--conv --dt=u8:s8:u8 --attr-post-ops=relu+add:f32:per_oc+dw:k3s2p1:s8+add:s8:per_tensor"
    " --attr-scales=src:common:0.25+wei:per_oc+dst:common:0.5+attr_post_op_dw_wei:per_oc+attr_post_op_dw_dst:common:4"
    " mb2ic8oc16ih7kh1"
)
COMPENSATED = "--reorder --ddt=s8 --dtag=xba --attr-scales=src:per_dim_0 --oflag=s8s8_comp:1+zp_comp:1 5x17x2x3"


def test_both_convolutions_and_their_post_ops_agree_with_pytorch():
    rng = np.random.default_rng(0)
    shapes = {"src": (2, 3, 7, 6), "weights": (4, 3, 1, 1), "depthwise_weights": (4, 1, 3, 3), "bias": (4,)}
    shapes |= {"depthwise_bias": (4,), "post_op_0": (1, 4, 7, 6), "post_op_2": (1, 1, 4, 3)}
    arrays = {name: rng.normal(size=dims).astype("f4") for name, dims in shapes.items()}
    op = pl.ConvDepthwise(
        *map(D, list(shapes.values())[:5]), depthwise_strides=2, depthwise_padding=1, leading_post_ops=2
    )
    attr = pl.Attr(
        [pl.PostBinary("add", D((1, 4, 7, 6))), pl.PostEltwise("relu"), pl.PostBinary("mul", D((1, 1, 4, 3)))]
    )
    src, weights, filters, bias, second_bias, added, factor = map(torch.tensor, arrays.values())
    want = conv2d((conv2d(src, weights, bias) + added).relu(), filters, second_bias, 2, 1, groups=4) * factor
    np.testing.assert_allclose(run(pl.PrimitiveDesc(CPU, op, attr), **arrays)["dst"], want, 1e-5, 1e-5)


def test_an_int8_middle_is_quantized_as_pytorch_does():
    rng = np.random.default_rng(0)
    src, weights = rng.integers(0, 9, (1, 3, 5, 5), "u1"), rng.integers(-9, 9, (4, 3, 1, 1), "i1")
    filters, scales = rng.integers(-9, 9, (4, 1, 3, 3), "i1"), np.float32([1, 2, 4, 8])
    tensors = D(src.shape, "u8"), D(weights.shape, "s8"), D(filters.shape, "s8")
    op = pl.ConvDepthwise(*tensors, dst=D((1, 4, 3, 3)), middle_scales=D((1,)))
    pd = pl.PrimitiveDesc(CPU, op, pl.Attr(scales={"depthwise_weights": pl.Quant(1)}))
    given = {"depthwise_weights": filters, "depthwise_weights_scales": scales, "middle_scales": np.float32([4])}
    got = run(pd, src=src, weights=weights, **given)["dst"]
    sums = conv2d(torch.tensor(src).float(), torch.tensor(weights).float())
    middle = torch.fake_quantize_per_tensor_affine(sums, 4.0, 0, 0, 255)
    assert np.array_equal(got, conv2d(middle, torch.tensor(filters * scales[:, None, None, None]), groups=4))


def test_named_dims_reach_both_convolutions(gpu_family):
    op = pl.ConvDepthwise(D((pl.Dim("n"), 2, 4, pl.Dim("w"))), D((3, 2, 1, 1)), D((3, 1, 3, 3)))
    primitive = pl.Primitive(pl.PrimitiveDesc(gpu_family, op))
    for n, w in (2, 5), (3, 7):
        descs = {name: desc.at({"n": n, "w": w}).fixed() for name, desc in primitive.pd.descs.items()}
        memories = {name: pl.Memory.from_numpy(np.ones(desc.dims), gpu_family, desc) for name, desc in descs.items()}
        primitive.execute(pl.Stream(gpu_family), **memories)
        assert np.array_equal(memories["dst"].to_numpy(), np.full((n, 3, 2, w - 2), 18))


def test_compensation_turns_a_product_of_shifted_values_into_the_true_one():
    """PyTorch multiplies the integers. The weights round and saturate on their way to s8."""
    rng = np.random.default_rng(0)
    weights, src = rng.normal(0, 90, (20, 6)).astype("f4"), torch.tensor(rng.integers(-128, 128, (3, 20)))
    sums = D((1, 6), "s32")
    op = pl.CompensatedReorder(D((20, 6)), D((20, 6), "s8", "Ba4b"), sums, sums)
    got = {name: torch.tensor(x).long() for name, x in run(pl.PrimitiveDesc(CPU, op), src=weights).items()}
    stored = torch.tensor(weights).round().clamp(-128, 127).long()
    assert torch.equal(got["dst"], stored)
    assert torch.equal((src + 128) @ stored + got["s8s8_compensation"], src @ stored)
    assert torch.equal(src @ stored + 7 * got["zero_point_compensation"], (src - 7) @ stored)


def test_compensation_is_exact_past_the_digits_of_f32_and_without_any_sum(cpu_family):
    op = pl.CompensatedReorder(D((1, 140001), "s8"), D((1, 140001), "s8"), D((1, 140001), "s32"), D((1, 1), "s32"))
    got = run(pl.PrimitiveDesc(cpu_family, op), src=np.full((1, 140001), 127, "i1"))
    assert got["zero_point_compensation"].item() == -127 * 140001 and (got["s8s8_compensation"] == -128 * 127).all()


@pytest.mark.parametrize("line", [INT8, COMPENSATED], ids=["dw", "oflag"])
def test_the_kernels_agree_with_the_reference(opencl, line):
    assert {result.status for result in run_cases(list(expand(line.split())), opencl)} == {"PASSED"}


@pytest.mark.parametrize("line", [INT8, COMPENSATED], ids=["dw", "oflag"])
def test_a_problem_is_spelled_back(line):
    [case] = expand(line.split())
    [again] = expand(case.primitive_desc(CPU).bench_args())
    assert (again.op, again.attr) == (case.op, case.attr)


IMAGE, POINTWISE, FILTERS = D((1, 2, 5, 5)), D((4, 2, 1, 1)), D((4, 1, 3, 3))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pl.ConvDepthwise(IMAGE, POINTWISE, D((8, 1, 3, 3))), "one filter"),
        (lambda: pl.ConvDepthwise(IMAGE, POINTWISE, D((4, 4, 3, 3))), "depthwise_weights"),
        (lambda: pl.ConvDepthwise(IMAGE, POINTWISE, FILTERS, leading_post_ops=-1), "leading_post_ops is -1"),
        (lambda: pl.CompensatedReorder(IMAGE, IMAGE, D((1, 2, 1, 1), "s32")), "needs s8"),
        (lambda: pl.CompensatedReorder(IMAGE, D(IMAGE.dims, "s8")), "both missing"),
        (lambda: pl.CompensatedReorder(IMAGE, D(IMAGE.dims, "s8"), D((2,), "s32")), "rank"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        mistake()
