"""From a problem to bench's arguments and back, and from a verbose log to cases."""

import json
import re
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib.bench.drivers import COMMAND_LINE_DRIVERS
from primlib.bench.parse.grammar import expand
from primlib.bench.reproduce import arguments
from primlib.planning import tuning
from tests import strategies
from tests.bench.problems import STRATEGIES, from_samples, tensors

NUMPY = pl.Engine("cpu")
MATMUL = pl.Matmul(pl.MemoryDesc((2, 3)), pl.MemoryDesc((3, 4)))


@st.composite
def attrs(draw, op):
    operand = strategies.broadcasts(op.descs[op.outputs[0].name].dims).flatmap(tensors)
    more = st.builds(pl.PostPrelu, operand) | st.builds(pl.PostBinary, st.just("select"), operand, operand)
    post_ops = [*draw(strategies.attrs(op)).post_ops, *draw(st.lists(more, max_size=op.takes_post_ops))]
    return pl.Attr(post_ops, fpmath=draw(st.sampled_from(["strict", "tf32"])), **draw(strategies.quantizations(op)))


def assert_survives_the_round_trip(driver, ops, data):
    op = data.draw(ops)
    op = op.with_varying({next(iter(op.descs)): data.draw(st.sampled_from([(), (), (0,)]))})
    attr = data.draw(attrs(op))
    words = arguments(op, attr)
    [case] = expand(shlex.split(shlex.join(words)))
    assert (words[0], case.op, case.attr) == (f"--{driver}", op, attr)
    assert tuning.problem_key(case.op, case.attr) == tuning.problem_key(op, attr)


@pytest.mark.parametrize("driver", STRATEGIES)
@settings(max_examples=20)
@given(st.data())
def test_a_problem_survives_the_round_trip(driver, data):
    assert_survives_the_round_trip(driver, STRATEGIES[driver], data)


@pytest.mark.parametrize("driver", COMMAND_LINE_DRIVERS)
@settings(max_examples=4)
@given(st.data())
def test_a_sample_in_any_layouts_survives_the_round_trip(driver, data):
    assert_survives_the_round_trip(driver, from_samples(COMMAND_LINE_DRIVERS[driver]), data)


BATCH, LENGTH = pl.Dim("batch", max=8), pl.Dim("length", max=64, multiple_of=4)
TOKENS, HEADS = pl.MemoryDesc((BATCH, LENGTH, 6)), pl.MemoryDesc((BATCH, 2, LENGTH, 3))


@pytest.mark.parametrize(
    ("op", "post_ops"),
    [
        (pl.Matmul(TOKENS, pl.MemoryDesc((1, 6, 5))), [pl.PostBinary("add", pl.MemoryDesc((BATCH, LENGTH, 1)))]),
        (pl.Attention(HEADS, HEADS, HEADS, causal=True), []),
        (pl.LayerNormForward(TOKENS, training=True), []),
        (pl.Concat([TOKENS, TOKENS], axis=1), []),
        (pl.Reorder(TOKENS, pl.MemoryDesc(TOKENS.dims, "bf16", "acb")), []),
        (pl.ConvForward(HEADS, pl.MemoryDesc((4, 2, 3, 3)), padding=1), []),
        (pl.PoolForward(HEADS, algorithm="max", kernel=2, training=True).backward("data"), []),
    ],
    ids=lambda value: type(value).__name__,
)
def test_named_dims_give_a_line_that_runs_with_those_dims_varying(primlib, op, post_ops):
    words = pl.PrimitiveDesc(NUMPY, op, pl.Attr(post_ops)).bench_args()
    [case] = expand(words)
    for name, desc in op.descs.items():
        symbolic = [dim for dim, size in enumerate(desc.dims) if not isinstance(size, int)]
        assert case.op.descs[name].varying == dict.fromkeys(symbolic), name
    status, out, _ = primlib(f"bench --engine=cpu {shlex.join(words)}")
    assert status == 0 and "passed:1" in out


@pytest.mark.parametrize(
    ("op", "line"),
    [
        (MATMUL, "--matmul --stag=abx --wtag=abx 2x3:3x4"),
        (
            pl.PoolForward(pl.MemoryDesc((2, 3, 8, 8)), algorithm="max", kernel=3, strides=2, padding=1),
            "--pool --dir=FWD_I ic3ih8oh4kh3sh2ph1uh1",
        ),
        (
            pl.EltwiseForward(pl.MemoryDesc((2, 3), "f16"), pl.MemoryDesc((2, 3), strides=(5, 1)), algorithm="round"),
            "--eltwise --dt=f16 --alg=round --md=dst:2x3:f32:5x1 --skip-invalid=false 2x3",
        ),
        (
            pl.Matmul(pl.MemoryDesc((None, 3)), pl.MemoryDesc((3, 4))),
            "--matmul --stag=abx --wtag=abx --dtag=abx --runtime_dims_masks=1:0 128x3:3x4",
        ),
    ],
)
def test_the_arguments_are_as_short_as_a_user_would_write_them(op, line):
    assert pl.PrimitiveDesc(NUMPY, op).bench_args() == line.split()


def test_a_forced_implementation_is_part_of_the_arguments():
    assert "--impl=cpu:matmul:ref" in pl.PrimitiveDesc(NUMPY, MATMUL, impl="cpu:matmul:ref").bench_args()


@pytest.mark.parametrize(
    ("op", "attr"),
    [(pl.Map([MATMUL.src], formula=lambda x: x * x), None), (MATMUL, pl.Attr([pl.PostFormula(lambda v: v * v)]))],
)
def test_a_user_defined_expression_says_so(op, attr):
    with pytest.raises(pl.Unimplemented, match="user-defined expression"):
        pl.PrimitiveDesc(NUMPY, op, attr).bench_args()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--md=bias:2:f32:a", "an argument in --md is 'bias'; it must be one of src, dst"),
        ("--md=dst:3:f32:a", "dst has dims (3,)"),
        ("--md=post_op_0:2:f32:a", "an argument in --md is 'post_op_0'"),
        ("--md=dst:f32", "it needs 4"),
        ("--runtime-dims=weights:1", "an argument in --runtime-dims is 'weights'"),
    ],
)
def test_a_bad_override_is_named(option, message):
    with pytest.raises(pl.InvalidArgument, match=re.escape(message)):
        [case.attr for case in expand(["--eltwise", option, "2"])]


def test_an_applications_log_replays_with_its_hidden_reorders(cpu_family, monkeypatch, capsys, tmp_path, primlib):
    transposed, matrix = np.ones((7, 11), "f4").T, np.ones((7, 5), "f4")
    with monkeypatch.context() as patch:
        patch.setenv("PRIMLIB_VERBOSE", "profile")
        for _ in range(2):
            pl.functional.eltwise(transposed, "abs", engine=cpu_family)
        pl.functional.matmul(transposed, matrix, attr=pl.Attr([pl.PostFormula(lambda v: -v)]), engine=NUMPY)
    lines = ["the application's own \xff", *(f"[rank 0] {line}" for line in capsys.readouterr().err.splitlines())]
    (tmp_path / "log").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode("latin-1"))
    status, _, err = primlib(f"bench --replay={tmp_path}/log --engine=opencl-cpu --json={tmp_path}/rows")
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    assert [shlex.split(row["problem"]) for row in rows] == [
        ["--eltwise", "--tag=ba", "--alg=abs", "11x7_nline2*2"],
        ["--reorder", "--stag=ba", "11x7_nline3*2"],
    ]
    assert status == 0 and re.search("left out .*log:6: Matmul: a user-defined expression", err)


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("nothing", "", "has no profile line"),
        ("\nprimlib:profile: cl:x, bench --eltwise '4", "", "log:2: No closing quotation"),
        ("primlib:profile: cl:x, bench --eltwise --dt=f", "", "log:1: "),
        ("primlib:profile: cl:x, bench --eltwise 4", "--conv", "--replay takes only options"),
    ],
)
def test_a_bad_log_is_a_usage_error(primlib, tmp_path, text, more, message):
    (tmp_path / "log").write_text(text)
    status, _, err = primlib(f"bench --replay={tmp_path}/log {more}")
    assert status == 2 and message in err
