from dataclasses import replace

import numpy as np
import pytest

import primlib as pl
from primlib.bench.check.compare import Tolerance, wrong_elements
from primlib.bench.parse.grammar import expand
from primlib.bench.run.runner import run_cases
from primlib.bench.run.verify import Verifier, make_inputs, verify
from primlib.cl.calls import KernelCall
from primlib.cli import main


def pd_of(line, engine):
    return next(expand(line.split())).primitive_desc(engine)


@pytest.fixture
def sabotage(monkeypatch):
    """Adds a statement to the end of every kernel."""
    call_of = KernelCall.of

    def add(statement):
        def sabotaged_call(*arguments, **options):
            call = call_of(*arguments, **options)
            return replace(call, source=f"{call.source.rstrip()[:-1]}{statement}\n}}\n")

        monkeypatch.setattr(KernelCall, "of", staticmethod(sabotaged_call))

    return add


def test_one_wrong_element_fails_with_a_line_that_reproduces_it(sabotage, capsys, monkeypatch):
    monkeypatch.setenv("PRIMLIB_KERNELS", "cpu")
    arguments = ["--matmul", "--engine=opencl-cpu", "--impl=cl:matmul:ref", "20x7:7x30"]
    expected = Verifier(pd_of("--matmul 20x7:7x30", pl.Engine("cpu"))).expected["dst"][12, 5]
    assert main(["bench", *arguments]) == 0
    sabotage(f"dst[12 * 30 + 5] = {expected + 1};")
    assert main(["bench", "--mode=CP", *arguments]) == 1
    printed = capsys.readouterr().out
    assert "0:FAILED (errors:1 total:600)" in printed and "min_ms" not in printed
    assert f"dst[12, 5] is {expected + 1:.0f}; expected {expected:.0f}" in printed
    assert f"PRIMLIB_KERNELS=cpu PRIMLIB_TUNING_FILE=/dev/null primlib bench {' '.join(arguments)}\n" in printed


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("dst[24] = 0;", "dst: 4 bytes past the buffer were written, from offset 96 of 96"),
        ("dst[24] = src[24];", "past the buffer were written"),  # one guard copied onto another
        ("dst[-1] = 0;", "dst: 4 bytes before the buffer were written, from offset -4"),
        ("((global float *)src)[3] = 0.1f;", "of an input were overwritten, from offset 12"),
    ],
)
def test_stray_writes_fail(cpu_family, sabotage, statement, fault):
    sabotage(statement)
    verdict = verify(pd_of("--eltwise --impl=ref --alg=abs 4x6", cpu_family))
    assert not verdict.ok and fault in "\n".join(verdict.faults)


def edited(line, edit):
    """The verdict on the reference, after `edit` has changed the raw elements of dst."""
    primitive = pl.Primitive(pd_of(line, pl.Engine("cpu")))
    execute, desc = primitive.execute, primitive.pd.descs["dst"]

    def execute_and_edit(stream, **memories):
        raw = memories["dst"].view(pl.MemoryDesc((desc.span,), desc.dtype)).to_numpy(copy=False)
        before = raw.copy()
        execute(stream, **memories)
        edit(raw, before)

    primitive.execute = execute_and_edit
    return verify(primitive)


@pytest.mark.parametrize("line", ["--reorder --dtag=aB4b 2x3", "--matmul --strides=::4x1 2x2:2x3"])
def test_padding_must_be_zero_and_gaps_untouched(line):
    assert edited(line, lambda raw, before: None).ok
    verdict = edited(line, lambda raw, before: raw.put(3, 1))
    assert verdict.errors == 0 and "padding are not zero, or of gaps" in verdict.faults[0]


def test_a_computed_nan_may_have_the_bits_of_a_guard():
    guard_of_dst = np.uint32(0xFFFDFFFD).view(np.float32)
    assert edited("--eltwise --alg=sqrt 200", lambda raw, before: np.copyto(raw, guard_of_dst, where=np.isnan(raw))).ok


def test_an_unwritten_element_fails_even_where_nan_is_right():
    verdict = edited("--eltwise --alg=sqrt 200", lambda raw, before: np.copyto(raw, before, where=np.isnan(raw)))
    assert verdict.errors == 0 and "still hold the NaN" in verdict.faults[0]


def test_only_a_tie_may_round_either_way():
    line = "--pool --dt=s8 --alg=avg_p mb1ic1iw80kw2sw2"
    sums = make_inputs(pd_of(line, pl.Engine("cpu")))["src"].reshape(-1, 2).sum(1)
    assert edited(line, lambda raw, before: np.copyto(raw, (sums + 1) // 2, "unsafe")).ok
    assert edited(line, lambda raw, before: np.copyto(raw, sums // 2 + 1, "unsafe")).errors == sum(sums % 2 == 0) > 0


@pytest.mark.parametrize(
    ("line", "factor", "ok"),
    [
        ("--conv ic8oc8iw9kw3", 1 + 2**-23, False),
        ("--pool ic8iw9kw3", 1 + 2**-23, False),
        ("--pool --alg=avg_p ic8iw9kw3", 1 + 1e-6, True),
        ("--pool --alg=avg_p ic8iw9kw3", 1 + 2e-6, False),
        ("--lrn ic8iw9", 1 + 1e-6, True),
        ("--lrn ic8iw9", 1 + 3e-6, False),
        ("--eltwise --alg=logistic 99", 1 + 3e-6, True),
        ("--eltwise --alg=logistic 99", 1 + 5e-6, False),
        ("--eltwise --alg=tanh --dt=bf16 99", 1.02, False),
        ("--matmul --attr-post-ops=relu 9x9:9x9", 1 + 7e-6, True),
        ("--matmul --attr-post-ops=relu 9x9:9x9", 1 + 2e-5, False),
    ],
)
def test_thresholds(line, factor, ok):
    assert edited(line, lambda raw, before: np.copyto(raw, raw.astype("f4") * factor, "unsafe")).ok == ok


def test_specials_match_only_themselves_and_the_worst_comes_first():
    got = np.array([np.nan, np.inf, 1.5, 3e38, -np.inf, 1, np.nan, 9], "f4")
    expected = np.array([np.nan, np.inf, 1, np.inf, np.inf, np.nan, 1, 1], "f4")
    assert list(wrong_elements(got, expected, Tolerance(0.1))) == [3, 4, 5, 6, 7, 2]


def test_the_last_digit_of_an_s64_counts():
    expected = np.array([2**62, 2**62])
    assert list(wrong_elements(expected + np.arange(2), expected, Tolerance())) == [1]


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_long_sums_stay_exact_in_narrow_outputs(dtype):
    verifier = Verifier(pd_of(f"--matmul --dt={dtype} 32x4096:4096x32", pl.Engine("cpu")))
    exact = verifier.inputs["src"].astype("f8") @ verifier.inputs["weights"].astype("f8")
    np.testing.assert_array_equal(verifier.expected["dst"].astype("f8"), exact)
    assert np.mean(exact != 0) > 0.9


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("--matmul --attr-post-ops=linear:0:0 4x4:4x4", "MISTRUSTED"),
        ("--matmul --strides=0x1:: 4x4:4x4", "PASSED"),
        ("--matmul 0x4:4x4 4x0:0x1", "PASSED"),
        ("--conv --dir=FWD_B,BWD_D mb0ic2oc2iw4kw3", "PASSED"),
        ("--eltwise --inplace=true --attr-post-ops=sum+mul:s8:per_oc --tag=aBx8b 2x3x9", "PASSED"),
        ("--eltwise --inplace=true --dir=BWD_D --alg=exp_dst 2x3x9 0x3", "PASSED"),
        ("--matmul 2x3:4x5", "INVALID_ARGUMENTS"),
        ("--conv --stag=nchw ic2oc2iw4kw3 --reset g2ic3oc2iw4kw3", "INVALID_ARGUMENTS"),
        ("--eltwise 1000000x1000000", "SKIPPED"),
        ("--eltwise --skip-impl=ref 4", "SKIPPED"),
        ("--eltwise --impl=cl:eltwise:ref 4", "UNIMPLEMENTED"),
        ("--eltwise --mode=I 4", "INITIALIZED"),
        ("--eltwise --mode=R 4", "EXECUTED"),
        ("--eltwise --mode=B 4", "PASSED"),
        ("--eltwise --mode=L --alg=round --dt=f16 4", "LISTED"),
    ],
)
def test_statuses(line, status):
    assert {result.status for result in run_cases(expand(line.split()), pl.Engine("cpu"))} == {status}


def test_bitwise_mode_catches_a_run_that_differs(monkeypatch):
    runs, execute = iter(range(9)), pl.Primitive.execute

    def drifting(self, stream, **memories):
        execute(self, stream, **memories)
        memories["dst"].to_numpy(copy=False)[0] = next(runs)

    monkeypatch.setattr(pl.Primitive, "execute", drifting)
    [result] = run_cases(expand(["--eltwise", "--mode=B", "4"]), pl.Engine("cpu"))
    assert (result.status, result.verdict.faults) == ("FAILED", ["dst differs between two runs"])


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8_e4m3", "f8_e5m2"])
def test_a_norms_data_keeps_whole_means_in_a_narrow_type(dtype):
    op = pl.BatchNormForward(pl.MemoryDesc((33, 200), dtype), training=True)
    mean = Verifier(pl.PrimitiveDesc(pl.Engine("cpu"), op), False).expected["mean"]
    np.testing.assert_array_equal(mean, np.rint(mean))
