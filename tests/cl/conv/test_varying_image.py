"""Convolutions whose length or image size is a launch argument."""

import pytest

import primlib as pl
from tests.support import check

D = pl.MemoryDesc
BATCH, HEIGHT, WIDTH = pl.Dim("batch"), pl.Dim("height"), pl.Dim("width", max=1100)
# Around a tile's rows, a strip and a vector, with every remainder of the strides, and past the bucket.
SIZES = [
    (1, 1, 1),
    (2, 2, 2),
    (1, 3, 5),
    (3, 1, 6),
    (1, 4, 7),
    (2, 3, 8),
    (1, 5, 9),
    (1, 2, 17),
    (2, 7, 33),
    (1, 1, 1100),
]


def audio(layout="any"):
    op = pl.ConvForward(
        D((BATCH, 20, WIDTH), "f32", layout), D((24, 20, 3), "f32", "any"), D((24,)), padding=2, dilation=2
    )
    return op, pl.Attr([pl.PostBinary("add", op.dst.with_layout(None)), pl.PostEltwise("relu")])


def planar_stem():
    return pl.ConvForward(D((BATCH, 3, HEIGHT, WIDTH)), D((20, 3, 3, 3)), strides=2, padding=1), pl.Attr()


def grouped():
    src, weights = D((2, 32, HEIGHT, WIDTH), "f32", "any"), D((12, 16, 3, 3), "f32", "any")
    return pl.ConvForward(src, weights, groups=2, padding=1), pl.Attr([pl.PostSum()])


def integers():
    src, weights = D((BATCH, 16, HEIGHT, WIDTH), "u8", "any"), D((8, 16, 2, 3), "s8", "any")
    dst = D((BATCH, 8, HEIGHT, WIDTH), "s32", "any")
    return pl.ConvForward(src, weights, dst=dst, padding=((0, 1), 1)), pl.Attr(zero_points={"src": pl.Quant()})


def depthwise():
    src, weights = D((BATCH, 20, HEIGHT, WIDTH), "f32", "any"), D((20, 1, 3, 3), "f32", "any")
    return pl.ConvForward(src, weights, D((20,)), groups=20, padding=1), pl.Attr()


def planar_depthwise():
    return pl.ConvForward(D((BATCH, 5, WIDTH)), D((5, 1, 4)), groups=5, padding=((3, 0),)), pl.Attr()


def upsampling():
    src, weights = D((BATCH, 6, WIDTH), "f32", "any"), D((5, 6, 4), "f32", "any")
    return pl.DeconvForward(src, weights, D((5,)), strides=2, padding=1), pl.Attr()


def depthwise_upsampling():
    src, weights = D((BATCH, 4, WIDTH), "f32", "any"), D((4, 1, 4), "f32", "any")
    return pl.DeconvForward(src, weights, groups=4, strides=2, padding=1), pl.Attr()


def sized(engine, problem, sizes):
    op, attr = problem()
    sizes = dict(zip(("batch", "height", "width"), sizes))
    operands = {name: desc.at(sizes) for name, desc in attr.operands.items()}
    return pl.PrimitiveDesc(engine, op.at(sizes), attr.with_operands(operands))


def sources_for_all_sizes(engine, problem):
    found = set()
    for sizes in SIZES:
        pd = sized(engine, problem, sizes)
        assert not pd.is_generic
        check(pd)
        found.update(pd.sources)
    return found


@pytest.mark.parametrize(
    "problem, most",
    [(audio, 2), (planar_stem, 2), (grouped, 2), (integers, 1), (depthwise, 2), (planar_depthwise, 3), (upsampling, 2)],
)
def test_a_cpu_needs_few_sources(cpu_family, problem, most):
    """A padded copy is a source of its own, and so is a line shorter than a strip."""
    assert len(sources_for_all_sizes(cpu_family, problem)) <= most


@pytest.mark.parametrize(
    "problem, most", [(audio, 2), (planar_stem, 2), (upsampling, 2), (depthwise, 1), (depthwise_upsampling, 2)]
)
def test_a_gpu_needs_few_sources(gpu_family, problem, most):
    assert len(sources_for_all_sizes(gpu_family, problem)) <= most


def test_winograd_on_a_cpu_has_one_source_for_images_as_wide_as_a_tile(cpu_family):
    def problem():
        src, weights = D((BATCH, 20, HEIGHT, WIDTH), "f32", "nhwc"), D((18, 20, 3, 3), "f32", "any")
        dst = D((BATCH, 18, HEIGHT, WIDTH), "f32", "nchw")
        op = pl.ConvForward(src, weights, D((18,)), dst, padding=1, algorithm="winograd")
        return op, pl.Attr([pl.PostBinary("add", op.dst)])

    found = set()
    for sizes in (1, 1, 8), (2, 7, 9), (1, 12, 10), (3, 5, 11), (1, 2, 61):
        pd = sized(cpu_family, problem, sizes)
        check(pd, atol=0.02)
        found.add(pd.sources)
    assert len(found) == 1


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("stride", [1, 2, 4])
def test_a_depthwise_deconvolution_whose_last_strip_is_short(cpu_family, stride):
    """With a stride of 4, no tap reaches one output in four."""

    def problem():
        src, weights = D((BATCH, 16, WIDTH), "f32", "axb"), D((16, 1, 3))
        return pl.DeconvForward(src, weights, D((16,)), groups=16, strides=stride), pl.Attr()

    for width in 5, 27:
        check(sized(cpu_family, problem, (1, 1, width)))


def test_empty_sizes(cpu_family):
    for sizes in (0, 1, 5), (2, 1, 0):
        check(sized(cpu_family, audio, sizes))
