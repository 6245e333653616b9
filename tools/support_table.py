"""Write docs/support.md from what the descriptors declare and what dispatch chooses: python -m tools.support_table"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import primlib as pl
from primlib.cl.device import Device
from primlib.cl.profiles import PROFILES, ProfileBackend
from primlib.op import Op

PAGE = Path(__file__).parents[1] / "docs" / "support.md"
TYPES = ("f32", "bf16", "f8_e4m3", "f64", "s8")
DEVICES = {
    "CPU with AVX2": Device("CPU", "unknown", True, "cpu", 8, 4096, 2**19, 2**32, 2**25, lanes=8, vector_registers=16),
    "NVIDIA H100": PROFILES["h100"],
}
IMAGE = (8, 64, 28, 28)
TEXT = """# Support

`python -m tools.support_table` writes this page from the descriptors and from dispatch on device profiles.

## Implementations

The implementation that dispatch chooses in f32, and then where {others} get another.
`ref` is the generic kernel, which takes every valid problem. Images are {image} and channels-last, and
weights have the layout `"any"`. Other shapes, layouts and devices may get other kernels:
[ask dispatch](concepts.md#dispatch).

{implementations}

## Arguments and attributes

The names that `execute` takes when every optional tensor is given, and the [attributes](attributes.md) that apply.

{arguments}
"""


def forward_ops(dtype: str) -> Iterator[tuple[str, Op]]:
    """Each with a note that tells it from others of its class. Those that refuse the type are left out."""

    def tensor(*dims: int, layout: str | None = None) -> pl.MemoryDesc:
        return pl.MemoryDesc(dims, dtype, layout)

    n, c, h, w = IMAGE
    x, rows, heads = tensor(*IMAGE, layout="axb"), tensor(256, 512), tensor(1, 8, 128, 64)
    weights, channels, per_channel = partial(tensor, layout="any"), tensor(1, c, 1, 1), pl.MemoryDesc((c,))
    state, per_column = pl.MemoryDesc((2,), "s32"), pl.MemoryDesc((512,))
    makers = [
        ("3x3", partial(pl.ConvForward, x, weights(c, c, 3, 3), per_channel, x, padding=1)),
        ("1x1", partial(pl.ConvForward, x, weights(c, c, 1, 1), per_channel, x)),
        ("depthwise", partial(pl.ConvForward, x, weights(c, 1, 3, 3), per_channel, x, padding=1, groups=c)),
        ("", partial(pl.DeconvForward, x, weights(c, c, 1, 1), per_channel, x)),
        ("", partial(pl.InnerProductForward, rows, weights(512, 512), per_column, rows)),
        ("", partial(pl.Matmul, rows, weights(512, 512), pl.MemoryDesc((1, 512)), rows)),
        ("", partial(pl.Attention, heads, heads, heads, tensor(1, 1, 128, 128))),
        ("", partial(pl.PoolForward, x, algorithm="max", kernel=2, strides=2, training=True)),
        ("", partial(pl.LrnForward, x, training=True)),
        ("", partial(pl.ResamplingForward, x, tensor(n, c, 2 * h, 2 * w, layout="axb"), algorithm="linear")),
        ("", partial(pl.Reduction, x, channels)),
        ("", partial(pl.SoftmaxForward, rows, rows)),
        ("", partial(pl.BatchNormForward, x, x, per_channel, per_channel, src_1=x, relu=True, training=True)),
        ("", partial(pl.LayerNormForward, rows, rows, per_column, per_column, training=True)),
        ("", partial(pl.GroupNormForward, x, x, per_channel, per_channel, groups=8, training=True)),
        ("", partial(pl.EltwiseForward, x, algorithm="relu")),
        ("", partial(pl.PreluForward, x, channels)),
        ("", partial(pl.Binary, x, channels, src_2=x, algorithm="select")),
        ("", partial(pl.Sum, [x, x])),
        ("", partial(pl.Map, [x, x], formula=lambda a, b: a * b)),
        ("to NCHW", partial(pl.Reorder, x, tensor(*IMAGE))),
        ("", partial(pl.Concat, [x, x])),
        ("", partial(pl.ShuffleForward, x, group_size=8)),
        ("", partial(pl.Gather, rows, pl.MemoryDesc((64, 1), "s32"))),
        ("", partial(pl.Pad, x, padding=[0, 0, 1, 1])),
        ("", partial(pl.Random, state, x, state)),
    ]
    for note, make in makers:
        with contextlib.suppress(pl.InvalidArgument):
            yield note, make()


def problems(dtype: str) -> dict[str, Op]:
    """By the title of their row. A gradient of the weights replaces that of the data if it is the same op."""
    found = {}
    for note, forward in forward_ops(dtype):
        ops = [forward]
        for kind in "data", "weights":
            with contextlib.suppress(pl.InvalidArgument):
                ops.append(forward.backward(kind))
        found |= {f"`{type(op).__name__}` {note}".strip(): op for op in ops}
    return found


def chosen(device: Device, op: Op) -> str:
    """Without the part of the name that only repeats the op's."""
    return pl.PrimitiveDesc(pl.Engine._on(ProfileBackend(device)), op).impl_name.split(":", 2)[2]


def cell(device: Device, ops: dict[str, Op]) -> str:
    types: dict[str, list[str]] = {}
    for dtype, op in ops.items():
        types.setdefault(chosen(device, op), []).append(dtype)
    usual, *others = types
    return "; ".join([f"`{usual}`", *(f"{', '.join(types[name])}: `{name}`" for name in others)])


def implementation_rows() -> Iterator[list[str]]:
    by_type = {dtype: problems(dtype) for dtype in TYPES}
    for title in by_type["f32"]:
        ops = {dtype: found[title] for dtype, found in by_type.items() if title in found}
        yield [title, "yes" if "s8" in ops else "", *(cell(device, ops) for device in DEVICES.values())]


def argument_rows() -> Iterator[list[str]]:
    for name, op in {type(op).__name__: op for op in problems("f32").values()}.items():
        writes = [output.name for output in op.outputs]
        in_place = [f"{output.name} = {output.in_place}" for output in op.outputs if output.in_place]
        lists = (
            [each for each in op.descs if each not in writes],
            writes,
            op.takes_scales,
            op.takes_zero_points,
            in_place,
        )
        reads, written, scales, zero_points, shared = (", ".join(names) for names in lists)
        yield [f"`{name}`", reads, written, "yes" if op.takes_post_ops else "", scales, zero_points, shared]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def page() -> str:
    return TEXT.format(
        others=f"{', '.join(TYPES[1:-1])} and {TYPES[-1]}",
        image="x".join(map(str, IMAGE)),
        implementations=table(["descriptor", "integers", *DEVICES], implementation_rows()),
        arguments=table(
            ["descriptor", "reads", "writes", "post-ops", "scales", "zero points", "in place"], argument_rows()
        ),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
