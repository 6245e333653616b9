"""Replaying oneDNN's logs, and the tables that end a timed run."""

import os
import re
import subprocess
import sys

import pytest

from primlib.bench.parse.grammar import expand
from primlib.bench.parse.replay import replay
from primlib.bench.parse.selection import CaseSelection
from primlib.bench.report.tables import Roof
from primlib.bench.run import timing
from primlib.cli import bench

EXEC = "onednn_verbose,v1,primitive,exec,cpu,"
ABS = EXEC + "eltwise,jit,forward_inference,data:f32::blocked:a::f0,,alg:eltwise_abs alpha:0 beta:0,64,{}"
COPY = EXEC + "reorder,jit,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ba::f0,attr-scratchpad:user,,3x5,{}"
LSTM = EXEC + "rnn,brgemm,forward_inference,src_layer:f32::blocked:abc::f0,,alg:vanilla_lstm,l1t5mb2sic32,{}"


def replayed(tmp_path, *lines):
    (tmp_path / "log").write_text("\n".join(lines))
    return list(CaseSelection(replay(tmp_path / "log", [])))


def cells(out, start):
    [line] = [line for line in out.splitlines() if line.startswith(start)]
    return re.split(r"\s+", line.removeprefix(start).strip())


@pytest.fixture
def takes_2_ms(monkeypatch):
    monkeypatch.setattr(timing.Stopwatch, "_burst", lambda *_: 2.0)


@pytest.mark.parametrize(
    ("fields", "meant"),
    [
        (
            "convolution,x,forward_inference,src:u8::blocked:acb::f0 wei:s8:a:blocked:AcB16a4b::f8:zpm1"
            " bia:f32:a:blocked:a::f0 dst:u8::blocked:acb::f0,attr-scales:src0:0:f32+wei:1:f32"
            " attr-zero-points:src0:0:s32 attr-post-ops:eltwise_clip:0:6+binary_add:f32:2,"
            "alg:convolution_direct,mb2_ic4oc8_iw9ow7kw3sw1dw0pw0",
            "--conv --dir=FWD_I --dt=u8:s8:u8 --bia-dt=f32 --stag=acb --dtag=acb --attr-scales=src:0:2+wei:per_oc"
            " --attr-zero-points=src:0:2 --attr-post-ops=clip:0:6+add:f32:2 ic4oc8iw9kw3",
        ),
        (
            "deconvolution,x,backward_weights,src:f32:a:blocked:aBc8b::f0 wei:f32:a:blocked:BAc8a8b::f0"
            " bia:undef::undef::: dst:f32:a:blocked:aBc8b::f0,,alg:deconvolution_direct,mb2_ic8oc8_iw4ow8kw2sw2dw0pw0",
            "--deconv --dir=BWD_W ic8oc8iw4kw2sw2",
        ),
        (
            "matmul,x,undef,src:bf16::blocked:ab:16x1:f0 wei:bf16:p:blocked:BA16a64b2a::f0"
            " bia:f32::blocked:ab::f0_mask1 dst:f32::blocked:ab::f0,attr-post-ops:sum:0.5,,4x8:8x6",
            "--matmul --dt=bf16:bf16:f32 --strides=16x1:: --dtag=ab --bia-dt=f32 --bia_mask=1"
            " --attr-post-ops=sum:0.5 4x8:8x6",
        ),
        (
            "matmul,x,undef,src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f8_e4m3::blocked:ab::f0,"
            "attr-scales:dst:3:e8m0:1x32:dynamic_mx,,4x8:8x64",
            "--matmul --dt=f32:f32:f8_e4m3 --stag=ab --wtag=ab --dtag=ab --attr-scales=dst:mx:e8m0:1x32 4x8:8x64",
        ),
        (
            "reorder,x,undef,src:f32::blocked:ab::f0 dst:f4_e2m1::blocked:ab::f0,"
            "attr-scales:dst:3:f8_e4m3:1x16:dynamic_fp,,4x64",
            "--reorder --ddt=f4_e2m1 --attr-scales=dst:dynamic_fp:f8_e4m3:1x16 4x64",
        ),
        (
            "layer_normalization,x,backward,src:bf16::blocked:ab::f0 dst:bf16::blocked:ab::f0 stats:f32::blocked:a::f0"
            " scale:bf16::blocked:a::f0 diff_src:bf16::blocked:ab::f0 diff_scale:bf16::blocked:a::f0,,flags:C,4x8",
            "--lnorm --dir=BWD_DW --dt=bf16 --tag=ab:ab --ss_dt=bf16 --flags=C 4x8",
        ),
        (
            "group_normalization,x,forward_training,src:f32::blocked:acb::f0 dst:f32::blocked:acb::f0,,"
            "flags:,g2mb2ic4iw3",
            "--gnorm --tag=acb g2ic4iw3",
        ),
        (
            "concat,x,undef,src:f16::blocked:ab::f0 src:f16::blocked:ba::f0 dst:f16:a:blocked:ab::f0,,axis:0,2x3:4x3",
            "--concat --sdt=f16 --ddt=f16 --stag=ab:ba --dtag=ab --axis=0 2x3:4x3",
        ),
        (
            "reduction,x,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0,,alg:reduction_mean p:0 eps:0,2x3:2x1",
            "--reduction --dtag=ab --alg=mean --p=0 2x3:2x1",
        ),
        (
            "resampling,x,forward_training,src:f32::blocked:acb::f0 dst:f32::blocked:acb::f0,,"
            "alg:resampling_linear,mb2ic3_iw4ow8",
            "--resampling --tag=acb --alg=linear ic3iw4ow8",
        ),
        (
            "lrn,x,backward_data,data:f32::blocked:abc::f0 diff:f32::blocked:abc::f0,,alg:lrn_within_channel,"
            "mb2ic3iw9ls3beta0.5",
            "--lrn --dir=BWD_D --alg=WITHIN ic3iw9ls3beta0.5",
        ),
        ("shuffle,x,forward_training,data:s8::blocked:ab::f0,,axis:1 group:2,2x6", "--shuffle --dt=s8 --group=2 2x6"),
        (
            "sdpa,x,forward_inference,query:f16::blocked:abc::f0 key:f16::blocked:acb::f0 val:f16::blocked:abc::f0"
            " dst:f16::blocked:abc::f0,,alg:softmax_accurate msk:causal_top_left scl:div:f16:host,2x3x4:2x4x5:2x5x6",
            "--attention --dt=f16 --causal=top_left --md=dst:2x3x6:f16:abc 2x3x4:2x5x4:2x5x6",
        ),
    ],
    ids=lambda text: text[:12],
)
def test_a_line_gives_its_problem(tmp_path, fields, meant):
    [case] = replayed(tmp_path, f"{EXEC}{fields},0.5")
    [expected] = expand(meant.split())
    assert (case.op, case.attr) == (expected.op, expected.attr)


def test_every_format_of_a_line_counts_as_the_same_problem_and_other_events_do_not(tmp_path):
    old = "exec,cpu,reorder,jit,undef,src_f32::blocked:ab{0}f0 dst_f32::blocked:ba{0}f0,,,3x5,1"
    cases = replayed(
        tmp_path,
        "dnnl_verbose," + old.format(":"),
        "onednn_verbose,primitive," + old.format("::"),
        "[rank 0] " + COPY.format(2).replace("v1,", "v1,1693533460193.346924,"),
        COPY.format(2).replace("exec", "create:cache_miss"),
    )
    [expected] = expand(["--reorder", "--dtag=ba", "3x5"])
    assert [(case.op, case.count) for case in cases] == [(expected.op, 1)] * 3


def test_damaged_lines_are_counted_and_cannot_become_options(tmp_path):
    with pytest.warns(UserWarning, match="left out 3 damaged lines of oneDNN's; the first is .*log:2"):
        cases = replayed(
            tmp_path, ABS.format(1), ABS[:70], ABS.format("nan"), ABS.format(1).replace(",64", ",--batch=x")
        )
    assert [case.name for case in cases] == ["line1*1"]


@pytest.mark.parametrize("command", ["--mode=S", "--impl=all"])
def test_a_replay_ends_with_both_libraries_times(primlib, tmp_path, takes_2_ms, command):
    lines = ["onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:7", *map(ABS.format, (9, 6, 7)), COPY.format(1)]
    unknown = ABS.format(1).replace("eltwise_abs", "eltwise_new")
    (tmp_path / "log").write_text("\n".join([*lines, LSTM.format(1), unknown]))
    status, out, _ = primlib(f"bench --engine=opencl-cpu {command} --replay={tmp_path}/log")
    assert cells(out, "eltwise 64 FWD_I abs") == ["3", "6.0000", "2.0000", "3.00x"]
    assert cells(out, "rnn l1t5mb2sic32") == ["1", "1.0000", "unimplemented"]
    assert cells(out, "all runs of reorder") == ["1", "1.0000", "2.0000", "0.50x"]
    assert cells(out, "problems that ran more than once") == ["3", "18.0000", "6.0000", "3.00x"]
    assert cells(out, "total") == ["4", "19.0000", "8.0000", "2.38x"]
    assert "covers 2 of 4 problems, which took 92.0% of the 25.0000 ms" in out and "cpu with 7 threads" in out
    assert ("not verified" in out) == (command == "--mode=S")
    assert status == 1 and out.splitlines()[-1].startswith("tests:")


def test_a_real_log_of_pytorch_replays(primlib, tmp_path):
    code = "import torch; x = torch.ones(2, 8, 9, 9).to_mkldnn(); f = torch.nn.functional"
    code += "; [f.max_pool2d(f.conv2d(x, torch.ones(8, 8, 3, 3)).relu(), 2) for _ in range(3)]"
    with (tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-c", code], stdout=log, env=os.environ | {"ONEDNN_VERBOSE": "1"}, check=True)
    status, out, _ = primlib(f"bench --engine=cpu --max-ms-per-prb=0 --replay={tmp_path}/log")
    assert status == 0 and [cells(out, f"all runs of {name}")[0] for name in ("conv", "eltwise", "pool")] == ["3"] * 3


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_the_table_of_speeds(primlib, monkeypatch, takes_2_ms, is_terminal):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setattr(bench, "_measure_roof", lambda engine: Roof(gflops=4, gbs=1))
    monkeypatch.setenv("COLUMNS", "100")
    problems = "--matmul 100x100:100x100_n[red]a*3 --eltwise 50000"
    _, out, _ = primlib(f"bench --engine=opencl-cpu --mode=S {problems}")
    out = re.sub(r"\x1b\[[0-9;]*m", "", out)
    assert ("roofline" in out) == is_terminal != out.splitlines()[-1].startswith("tests:")
    if is_terminal:
        assert cells(out, "[red]a")[1:] == ["3", "2.0000", "1.0", "0.1", "25%"]
        assert cells(out, "eltwise 50000")[1:] == ["1", "2.0000", "0.2", "20%"]
        assert cells(out, "total, by count") == ["8.0000", "0.8", "0.1", "24%"]
