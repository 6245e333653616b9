"""Write docs/support.md from what the descriptors declare and what dispatch chooses: python -m tools.support_table

The problems are the typical samples of the bench drivers, so a new primitive gets its rows without a change here.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import primlib as pl
from primlib.bench.drivers import DRIVERS
from primlib.bench.samples import SampleImage, typical_ops
from primlib.cl.device import Device
from primlib.cl.profiles import PROFILES, ProfileBackend
from primlib.op import Op

PAGE = Path(__file__).parents[1] / "docs" / "support.md"
TYPES = ("f32", "bf16", "f8_e4m3", "f64", "s8")
DEVICES = {
    "CPU with AVX2": Device("CPU", "unknown", True, "cpu", 8, 4096, 2**19, 2**32, 2**25, lanes=8, vector_registers=16),
    "NVIDIA H100": PROFILES["h100"],
}
IMAGE = SampleImage(n=8, c=64, h=28, w=28, oc=64, oh=56, ow=56, tag="axb", wtag="any")
TEXT = """# Support

This page shows which kernel computes each op descriptor, and which arguments and attributes the descriptor takes.
The command `python -m tools.support_table` writes it, by asking dispatch about each bench driver's typical problems.

## Implementations

Each cell first names the implementation that dispatch chooses for f32 data on that device. If dispatch chooses another
one for {others} data, the cell goes on to list those types with their implementation.
For example, "`direct_cpu`; f64: `ref`" means that f64 gets `ref` and every other type gets `direct_cpu`.

The name `ref` stands for the generic kernel, which takes every valid problem. A name that starts with `conv:` or
`matmul:` means that the op runs as that other primitive. The column "integers" says whether the op takes s8 data.

Every problem has an input of {image}. An image has its channels last, any other input is row-major, and weights have
the layout `"any"`. Other shapes, layouts and devices may get other kernels, so [ask dispatch](concepts.md#dispatch)
about your own problem.

{implementations}

## Arguments and attributes

The columns "reads" and "writes" list the names that `execute` takes when every optional tensor is given. The next three
show which [attributes](attributes.md) apply: whether the op takes post-ops, and which arguments may have scales or zero
points. The last column names the output that may share its memory with an input.

{arguments}
"""


def problems(dtype: str) -> dict[str, Op]:
    """Return every typical op that takes the type, and its backward ops, by the title of their row."""
    found = {}
    for driver in DRIVERS.values():
        for sample, forward in typical_ops(driver, replace(IMAGE, dt=dtype)):
            for op in with_gradients(forward) if forward else ():
                found[f"`{type(op).__name__}` {sample.note}".strip()] = op
    return found


def with_gradients(forward: Op) -> list[Op]:
    """List the op and its backward ops. That of the weights comes last, so it wins a row that both would have."""
    ops = [forward]
    for kind in "data", "weights":
        with contextlib.suppress(pl.InvalidArgument):
            ops.append(forward.backward(kind))
    return ops


def chosen(device: Device, op: Op) -> str:
    """Return the name of dispatch's choice, without the part that only repeats the op's name."""
    pd = pl.PrimitiveDesc(pl.Engine.from_backend(ProfileBackend(device)), op)
    return pd.impl_name.split(":", 2)[2]


def cell(device: Device, op_by_type: dict[str, Op]) -> str:
    """Name the implementation for f32, and then each other one after the types that get it."""
    types_by_name: dict[str, list[str]] = {}
    for dtype, op in op_by_type.items():
        types_by_name.setdefault(chosen(device, op), []).append(dtype)
    for_f32, *others = types_by_name
    exceptions = [f"{', '.join(types_by_name[name])}: `{name}`" for name in others]
    return "; ".join([f"`{for_f32}`", *exceptions])


def implementation_rows() -> Iterator[list[str]]:
    problems_by_type = {dtype: problems(dtype) for dtype in TYPES}
    for title in problems_by_type["f32"]:
        op_by_type = {dtype: found[title] for dtype, found in problems_by_type.items() if title in found}
        takes_integers = "yes" if "s8" in op_by_type else ""
        yield [title, takes_integers, *(cell(device, op_by_type) for device in DEVICES.values())]


def argument_rows() -> Iterator[list[str]]:
    op_by_class = {type(op).__name__: op for op in problems("f32").values()}
    for name, op in op_by_class.items():
        outputs = [output.name for output in op.outputs]
        yield [
            f"`{name}`",
            ", ".join(argument for argument in op.descs if argument not in outputs),
            ", ".join(outputs),
            "yes" if op.takes_post_ops else "",
            ", ".join(op.takes_scales),
            ", ".join(op.takes_zero_points),
            ", ".join(f"{output.name} = {output.in_place}" for output in op.outputs if output.in_place),
        ]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def page() -> str:
    argument_columns = ["descriptor", "reads", "writes", "post-ops", "scales", "zero points", "in place"]
    return TEXT.format(
        others=f"{', '.join(TYPES[1:-1])} or {TYPES[-1]}",
        image=f"{IMAGE.n}x{IMAGE.c}x{IMAGE.h}x{IMAGE.w}",
        implementations=table(["descriptor", "integers", *DEVICES], implementation_rows()),
        arguments=table(argument_columns, argument_rows()),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
