"""The kernels that take their sizes as arguments, each against the kernel that is generated for the one shape."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import primlib as pl
from primlib.op import Op
from tools.comparison.sides import primlib_side, random_inputs
from tools.comparison.suite import WrongResult
from tools.comparison.timing import best_times

Desc = pl.MemoryDesc
BATCH, LENGTH, HEIGHT = pl.Dim("batch"), pl.Dim("length"), pl.Dim("height")
SIGNAL = (LENGTH,)
PICTURE = (HEIGHT, LENGTH)


def linear(inputs: int, outputs: int) -> Op:
    return pl.Matmul(Desc((BATCH, LENGTH, inputs)), Desc((1, inputs, outputs), "f32", "any"), Desc((1, 1, outputs)))


def attention() -> Op:
    heads = Desc((BATCH, 12, LENGTH, 32), "f32", "acbd")
    return pl.Attention(heads, heads, heads, Desc((BATCH, 1, 1, LENGTH)), heads)


def scores(queries: int | pl.Dim) -> Op:
    return pl.Matmul(Desc((12, queries, 64)), Desc((12, 64, LENGTH), "f32", "acb"))


def convolution(
    image: tuple[pl.Dim, ...], inputs: int, outputs: int, kernel: int, kind: Any = pl.ConvForward, **options: Any
) -> Op:
    weights = Desc((outputs, inputs // options.get("groups", 1), *[kernel] * len(image)), "f32", "any")
    op: Op = kind(Desc((BATCH, inputs, *image), "f32", "any"), weights, **options)
    return op


def pooling(layout: str) -> Op:
    return pl.PoolForward(Desc((BATCH, 64, *PICTURE), "f32", layout), algorithm="max", kernel=3, strides=2, padding=1)


def problems() -> Iterator[tuple[str, Op, int, int]]:
    """Yield each problem's name, its op, its batch, and its length, which is also a picture's height."""
    for batch, length in (1, 5), (1, 20), (8, 130):
        yield "linear, 384 to 1536", linear(384, 1536), batch, length
        yield "linear, 1536 to 384", linear(1536, 384), batch, length
        yield "attention, 12 heads of 32", attention(), batch, length
    yield "queries by keys, 12 heads of 64", scores(LENGTH), 1, 383
    yield "one query by keys", scores(1), 1, 383
    yield "square matmul", pl.Matmul(Desc((LENGTH, LENGTH)), Desc((LENGTH, LENGTH))), 1, 1000
    yield "1D convolution, stride 2", convolution(SIGNAL, 512, 512, 3, strides=2), 1, 1599
    yield "1D convolution, dilated", convolution(SIGNAL, 64, 64, 7, padding=9, dilation=3), 1, 4000
    yield "1D deconvolution", convolution(SIGNAL, 128, 64, 16, pl.DeconvForward, strides=8, padding=4), 1, 500
    yield "3x3 convolution, direct", convolution(PICTURE, 64, 64, 3, padding=1, algorithm="direct"), 1, 56
    yield "3x3 convolution, Winograd", convolution(PICTURE, 128, 128, 3, padding=1, algorithm="winograd"), 1, 28
    yield "3x3 convolution, depthwise", convolution(PICTURE, 96, 96, 3, padding=1, groups=96), 1, 56
    yield "max pooling, NHWC", pooling("nhwc"), 1, 112
    yield "max pooling, NCHW", pooling("nchw"), 1, 112


def report(engine: pl.Engine, rounds: int) -> Iterator[str]:
    """Yield the lines of the benchmark as they are measured."""
    yield f"{'problem':32} {'batch':>5} {'length':>6} {'ms':>9} {'exact, ms':>9} {'ratio':>6}"
    for name, symbolic, batch, length in problems():
        op = symbolic.at({"batch": batch, "length": length, "height": length})
        inputs = random_inputs(op)
        shared, exact = (primlib_side(pl.PrimitiveDesc(engine, own), inputs) for own in (op, op.fixed()))
        if not shared.agrees_with(exact.results()):
            raise WrongResult(f"the two kernels differ on {op}")
        seconds, exact_seconds = best_times([shared, exact], rounds)
        times = f"{seconds * 1e3:9.3f} {exact_seconds * 1e3:9.3f} {exact_seconds / seconds:6.2f}"
        yield f"{name:32} {batch:5} {length:6} {times}"
