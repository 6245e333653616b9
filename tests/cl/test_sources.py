"""Every implementation's source for tensors past 2^31 elements, read by a strict compiler. Nothing is allocated."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.cl.codegen.render import render
from primlib.cl.codegen.templates import FOLDER
from primlib.cl.implementations import IMPLEMENTATIONS
from primlib.cl.profiles import PROFILES, ProfileBackend
from primlib.cl.steps import steps

N = 2**27 + 3  # every problem has at least 16 elements for each of these
LINES = f"""
--matmul --dt=f16 {N}x24:24x20 --dt=u8:s8:s8 8x24:24x{N} --dt=f32 --wtag=ba 2x{N}:{N}x17
--matmul --stag=abc --wtag=acb --dtag=abc --runtime_dims_masks=7:7 {N}x7x19:{N}x19x21
--conv --dir=FWD_B,BWD_D,BWD_WB --dt=bf16 mb{N}ic4ih5oc12kh2sh3ph1
--conv --dir=FWD_B,BWD_D,BWD_WB --stag=axb g4mb{N}ic4ih4oc4kh3ph1
--conv --alg=wino --dir=FWD_B,BWD_WB mb{N}ic8ih4oc8kh3ph1
--attention --causal=bottom_right {N}x2x7x4:{N}x1x5x4:{N}x1x5x3:1x1x7x5
--pool --dir=FWD_D,BWD_D --tag=axb --alg=max,avg_np mb{N}ic4ih4kh2sh2ph1 --dir=FWD_D mb{N}ic5ih5kh5
--lrn --dir=FWD_D,BWD_D --tag=axb mb{N}ic8ih2
--reduction {N}x37:1x37
--softmax --dir=FWD_D,BWD_D 17x{N}
--bnorm --flags=CH --dir=FWD_D,BWD_DW mb{N}ic3iw7
--lnorm --flags=CH --dir=FWD_D,BWD_DW {N}x19
--gnorm --dir=FWD_D,BWD_D g2mb{N}ic6iw3
--prelu --dir=FWD_D,BWD_DW {N}x5x4:1x5x1
--eltwise --dir=FWD_D,BWD_D --dt=f8_e4m3 --alg=pow --alpha=1 --beta=1.3 --tag=aBx8b {N}x3x6
--eltwise --dt=s32 --alg=relu {N}x17
--reorder --sdt=s4,f8_e5m2 --ddt=u4,s8 --dtag=acb {N}x6x5 --sdt=f32 --ddt=f16 --dtag=abc {N}x6x5
--reorder --runtime-dim-mask=7 --dtag=acb {N}x19x5
--binary --alg=add {N}x3x20:1x3x1
--sum --sdt=f32:bf16 {N}x17
--concat {N}x8x4:{N}x12x4
--shuffle --dir=FWD_D,BWD_D --group=2 {N}x6x12
--resampling --dir=FWD_D,BWD_D --tag=axb --alg=linear mb{N}ic12iw7ow3
--gather --dir=FWD_D,BWD_D --dt=f16 {N}x20:{N}x1
--pad --before=1:4 --after=2:4 {N}x16
--random --advance=true {N}x20
"""
ROOMY = {"max_allocation": 2**50}
DEVICES = [
    replace(PROFILES["mi210"], is_cpu=True, **ROOMY),  # for the matrix units in portable C
    replace(PROFILES["mi210"], is_cpu=True, family="cpu", compute_units=4, lanes=8, vector_registers=16, **ROOMY),
]
# The generic target of OpenCL C 1.2, without half or double. Narrowing an index to 32 bits is an error.
CLANG = "clang-15 -x cl -cl-std=CL1.2 -target spir64 -Xclang -cl-ext=-cl_khr_fp16,-cl_khr_fp64 -fsyntax-only"
WARNINGS = "-Wall -Wpedantic -Wshorten-64-to-32 -Wno-parentheses -Wno-unused-variable -Werror"
RESERVED = r"\b(quad\d*|bool\d+|half\d+|complex|imaginary|(float|double)\d+x\d+|generic|pipe)\b"


def problems():
    yield from ((case.op, case.attr) for line in LINES.strip().splitlines() for case in expand(line.split()))
    yield pl.Map([pl.MemoryDesc((N, 17))], formula=lambda x: x * x), None
    yield pl.Matmul(pl.MemoryDesc((2, 8), strides=(2**31, 1)), pl.MemoryDesc((8, 8))), None
    yield pl.Reduction(pl.MemoryDesc((N, 17), strides=(0, 1)), axes=(0, 1)), None


@pytest.fixture(scope="module")
def plans():
    """The op, the implementation's name, its first plan and that plan's steps."""
    found = []
    for op, attr in problems():
        for device in DEVICES:
            entries = pl.dispatch(pl.Engine._on(ProfileBackend(device)), op, attr).entries
            taken = (entry for entry in entries if entry.status != "declined")
            found += [(op, entry.name, entry._plan, list(steps(entry._plan, device))) for entry in taken]
    return found


@pytest.fixture(scope="module")
def sources(plans):
    """One for each template of each implementation."""
    chosen = {(name, step.launch.template): step for _, name, _, own in plans for step in own}
    return {key: render(replace(step.launch, wide=True), step.aligned) for key, step in chosen.items()}


def test_the_problems_reach_every_implementation_and_template(plans, sources):
    every = {(kind, each.name) for kind, own in IMPLEMENTATIONS.items() for each in own}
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
        "driver/local_probe.cl.mako",
        "driver/roofs.cl.mako",
    }


def test_a_launch_on_a_large_argument_has_wide_indices(plans):
    for op, name, plan, own in plans:
        large = {argument for argument, desc in plan.descs.items() if max(desc.span, desc.size) >= 2**31}
        touching = [step for step in own if large & {argument for argument, _ in step.places}]
        assert touching and {step.launch.index_type for step in touching} == {"ulong"}, (name, op)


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
    pd = pl.PrimitiveDesc(pl.Engine._on(ProfileBackend(DEVICES[0])), op)
    assert pd._plan.launches[0].index_type == index_type


def test_a_kernel_with_more_arguments_than_the_device_takes_is_declined():
    desc, engine = pl.MemoryDesc((8, 8)), pl.Engine._on(ProfileBackend(PROFILES["mi210"]))
    pl.PrimitiveDesc(engine, pl.Matmul(desc, desc), pl.Attr([pl.PostBinary("add", desc)] * 32))
    with pytest.raises(pl.Unimplemented, match="1080 bytes of arguments; the device takes at most 1024"):
        pl.PrimitiveDesc(engine, pl.Matmul(desc, desc), pl.Attr([pl.PostBinary("select", desc, desc)] * 32))
