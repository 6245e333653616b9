"""Every implementation's source for tensors past 2^31 elements, read by a strict compiler. Nothing is allocated."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import primlib as pl
from primlib.bench.samples import HUGE, huge_cases
from primlib.cl import registry
from primlib.cl.calls import kernel_calls
from primlib.cl.codegen.render import render
from primlib.cl.codegen.templates import FOLDER
from primlib.cl.profiles import PROFILES, ProfileBackend

ROOMY = {"max_allocation": 2**50}
DEVICES = [
    replace(PROFILES["mi210"], is_cpu=True, architecture="", **ROOMY),  # for the matrix units in portable C
    replace(PROFILES["mi210"], is_cpu=True, family="cpu", compute_units=4, lanes=8, vector_registers=16, **ROOMY),
]
# The generic target of OpenCL C 1.2, without half or double. Narrowing an index to 32 bits is an error.
CLANG = "clang-15 -x cl -cl-std=CL1.2 -target spir64 -Xclang -cl-ext=-cl_khr_fp16,-cl_khr_fp64 -fsyntax-only"
WARNINGS = "-Wall -Wpedantic -Wshorten-64-to-32 -Wno-parentheses -Wno-unused-variable -Werror"
RESERVED = r"\b(quad\d*|bool\d+|half\d+|complex|imaginary|(float|double)\d+x\d+|generic|pipe)\b"


def problems():
    """The drivers' samples at a huge size, small tensors that span many elements, and a huge one that spans few."""
    yield from ((case.op, case.attr) for case in huge_cases())
    yield pl.Matmul(pl.MemoryDesc((2, 8), strides=(2**31, 1)), pl.MemoryDesc((8, 8))), None
    vector, indices = pl.MemoryDesc((2, 1), strides=(2**31, 1)), pl.MemoryDesc((9,), "s32")
    yield pl.SparseMatmul(pl.MemoryDesc((9,)), vector, indices, indices, pl.MemoryDesc((8, 1))), None
    yield pl.Reduction(pl.MemoryDesc((HUGE, 17), strides=(0, 1)), axes=(0, 1)), None


@pytest.fixture(scope="module")
def plans():
    """The op, the implementation's name, its first plan and that plan's kernel calls."""
    found = []
    for op, attr in problems():
        for device in DEVICES:
            for entry in pl.dispatch(pl.Engine.from_backend(ProfileBackend(device)), op, attr).entries:
                if entry.status != "declined":
                    found.append((op, entry.name, entry.best_plan, list(kernel_calls(entry.best_plan, device))))
    return found


@pytest.fixture(scope="module")
def sources(plans):
    """One for each template of each implementation."""
    chosen = {(name, call.launch.template): call for _, name, _, calls in plans for call in calls}
    return {key: render(replace(call.launch, wide=True), call.aligned) for key, call in chosen.items()}


def test_the_problems_reach_every_implementation_and_template(plans, sources):
    every = {(kind, each.name) for kind, own in registry.all_built_in().items() for each in own}
    assert every - {(type(op), name) for op, name, *_ in plans} == {
        (pl.Reorder, "cl:reorder:winograd"),  # its template serves the convolutions too
        (pl.ConvBackwardData, "cl:conv:winograd_cpu"),
        (pl.ConvBackwardData, "cl:conv:winograd_gpu"),
    }
    texts = {path.relative_to(FOLDER).as_posix(): path.read_text() for path in FOLDER.rglob("*.mako")}
    imported = {Path(name).name for text in texts.values() for name in re.findall(r'file="(.*?)"', text)}
    missed = {name for name in texts if Path(name).name not in imported} - {template for _, template in sources}
    assert missed == {
        "codegen/convert.cl.mako",
        "codegen/kernel.cl.mako",
        "cores/sub_group_probe.cl.mako",
        "driver/local_probe.cl.mako",
        "driver/roofs.cl.mako",
        "ops/conv/paired/weights.cl.mako",  # only a reorder into that packing has it
    }


def test_a_launch_on_a_large_argument_has_wide_indices(plans):
    for op, name, plan, calls in plans:
        large = {argument for argument, desc in plan.descs.items() if max(desc.span, desc.size) >= 2**31}
        touching = [call for call in calls if large & {argument for argument, _ in call.locations}]
        assert touching and {call.launch.index_type for call in touching} == {"ulong"}, (name, op)


def test_sources_are_plain_opencl_and_narrow_no_index(sources, tmp_path):
    files = {f"{name} {Path(template).stem}": source for (name, template), source in sources.items()}
    for name, source in files.items():
        (tmp_path / name).write_text(source)
        assert not re.search(RESERVED, re.sub("//.*", "", source)), name
    done = subprocess.run([*CLANG.split(), *WARNINGS.split(), *files], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr[:4000]) == (0, "")


def test_sources_start_with_a_comment_and_have_no_idle_arithmetic(sources):
    for key, source in sources.items():
        assert source.startswith("// ") and not re.search(r"\* 1\)|\+ 0\]|\(false\) |\n\n\n", source), key


@pytest.mark.parametrize(("length", "index_type"), [(2**29, "uint"), (2**31 - 2**28, "ulong")])
def test_a_window_has_room_past_the_end_of_a_long_dim(length, index_type):
    """In 32 bits, a product of 2^31 would be a signed long in C, and so would pass the test for padding."""
    op = pl.PoolForward(pl.MemoryDesc((1, 1, length)), algorithm="avg_include_padding", kernel=2, strides=2**28)
    pd = pl.PrimitiveDesc(pl.Engine.from_backend(ProfileBackend(DEVICES[0])), op)
    assert pd.chosen_plan.launches[0].index_type == index_type


def test_a_kernel_with_more_arguments_than_the_device_takes_is_declined():
    desc, engine = pl.MemoryDesc((8, 8)), pl.Engine.from_backend(ProfileBackend(PROFILES["mi210"]))
    pl.PrimitiveDesc(engine, pl.Matmul(desc, desc), pl.Attr([pl.PostBinary("add", desc)] * 32))
    with pytest.raises(pl.Unimplemented, match="1080 bytes of arguments; the device takes at most 1024"):
        pl.PrimitiveDesc(engine, pl.Matmul(desc, desc), pl.Attr([pl.PostBinary("select", desc, desc)] * 32))
