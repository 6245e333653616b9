import math
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import primlib as pl
from primlib.bench.parse.case import Skipped
from primlib.bench.parse.grammar import expand
from primlib.bench.parse.pattern import basic_regex
from primlib.bench.text import UsageError


def cases(line):
    return list(expand(line.split()))


def case(line):
    [only] = cases(line)
    return only


def repros(line):
    return [each.repro.split(" ", 1)[1] for each in cases(line)]


@pytest.mark.parametrize(
    ("problem", "src", "dst", "strides", "dilation", "padding"),
    [
        ("ic3oc4iw8kw3", (8,), (6,), (1,), (1,), ((0, 0),)),
        ("ic3oc4_ih8oh4kh3sh2", (8, 8), (4, 4), (2, 2), (1, 1), ((0, 1),) * 2),
        ("oc4ic3id8kd3pd1dd1", (8, 8, 8), (6, 6, 6), (1, 1, 1), (2, 2, 2), ((1, 1),) * 3),
        ("ic3oc4ih8kh3sh2iw8kw3", (8, 8), (3, 6), (2, 1), (1, 1), ((0, -1), (0, 0))),
        ("ic3oc4iw8ow4kw1sw2", (8,), (4,), (2,), (1,), ((0, -1),)),  # p = -1 / 2 truncates to 0
        ("ic3oc4iw2kw3sw2", (2,), (1,), (2,), (1,), ((0, 1),)),  # and so does o - 1 = -1 / 2
    ],
)
def test_window_is_deduced(problem, src, dst, strides, dilation, padding):
    op = case(f"--conv {problem}").op
    assert (op.src.dims, op.dst.dims) == ((2, 3, *src), (2, 4, *dst))
    assert (op.strides, op.dilation, op.padding) == (strides, dilation, padding)


def test_conv_options():
    assert case("--conv ic4oc6iw5kw3").op.weights.dims == (6, 4, 3)
    assert case("--conv g1ic4oc6iw5kw3").op.weights.dims == (1, 6, 4, 3)
    op = case("--conv --dt=bf16:bf16:f32 --bia-dt=bf16 --stag=axb --mb=7 g2mb3ic4oc6iw5kw3").op
    assert (op.src, op.dst.dtype) == (pl.MemoryDesc((7, 4, 5), "bf16", "acb"), "f32")
    assert (op.weights.dims, op.bias.dtype, op.algorithm, op.training) == ((2, 3, 2, 3), "f32", "direct", True)
    ops = [each.op for each in cases("--conv --dir=fwd_i,BWD_D,BWD_W,BWD_WB ic4oc6iw5kw3")]
    assert [sorted(op.descs) for op in ops] == [
        ["dst", "src", "weights"],
        ["diff_dst", "diff_src", "weights"],
        ["diff_dst", "diff_weights", "src"],
        ["diff_bias", "diff_dst", "diff_weights", "src"],
    ]


def test_other_drivers():
    lrn = case("--lrn --alg=within ic4ih5_ls3alpha1e-2beta.5k2n").op
    assert lrn == pl.LrnForward(
        pl.MemoryDesc((2, 4, 5, 5)), algorithm="within_channel", local_size=3, alpha=0.01, beta=0.5, k=2, training=True
    )
    assert case("--lrn ic4").op.src.dims == (2, 4)
    assert case("--pool --dt=s8:f32 --alg=avg_np ic1iw4kw2").op.dst.dtype == "f32"
    assert case("--eltwise --mb=5 --dir=BWD_D --alg=eltwise_tanh_dst 2x3").op.dst.dims == (5, 3)
    matmul = case("--matmul --bia_dt=f16 --bia_mask=5 --strides=:40x8x1: 1x2x3:4x3x5").op
    assert (matmul.bias.dims, matmul.weights.strides, matmul.dst.dims) == ((4, 1, 5), (40, 8, 1), (4, 2, 5))
    assert case("--matmul 2x3:3").op.weights.dims == (3, 1)


def test_post_ops():
    chain = "sum:0.5:3+eltwise_relu:0.5:0:0.75+binary_mul:s8:per_oc+add:f32+max:f16:per_tensor:axb+sub:f32:5"
    assert case(f"--conv --attr-fpmath=TF32 --attr-post-ops={chain} ic1oc3iw4kw1").attr == pl.Attr(
        [
            pl.PostSum(0.5, 3),
            pl.PostEltwise("relu", 0.5),
            pl.PostBinary("mul", pl.MemoryDesc((1, 3, 1), "s8", "any")),
            pl.PostBinary("add", pl.MemoryDesc((1, 1, 1), "f32", "any")),
            pl.PostBinary("max", pl.MemoryDesc((2, 3, 4), "f16", "acb")),
            pl.PostBinary("sub", pl.MemoryDesc((2, 1, 4), "f32", "any")),
        ],
        fpmath="tf32",
    )


def test_a_plus_in_a_number_does_not_end_a_link():
    attr = case("--eltwise --attr-post-ops=linear:1e+20:+2+clip:-inf:+inf 2").attr
    assert attr.post_ops == (pl.PostEltwise("linear", 1e20, 2), pl.PostEltwise("clip", -math.inf, math.inf))
    assert case(" ".join(pl.PrimitiveDesc(pl.Engine("cpu"), case("--eltwise 2").op, attr).bench_args())).attr == attr


def test_scales_per_output_channel_reach_a_backward_op():
    masks = [case(f"--deconv --dir=BWD_D --attr-scales=wei:per_oc {g}ic2oc2iw3kw1").attr for g in ("", "g2")]
    assert [attr.scales["weights"].mask for attr in masks] == [1, 3]


def test_lists_multiply_and_hold_until_changed():
    assert repros("--eltwise --dt=f32,f16 --attr-post-ops=,abs 2 --attr-post-ops= 3 --reset 4") == [
        "2",
        "--attr-post-ops=abs 2",
        "--dt=f16 2",
        "--dt=f16 --attr-post-ops=abs 2",
        "3",
        "--dt=f16 3",
        "4",
    ]


def test_a_missing_bias_counts_once():
    assert repros("--matmul --bia-dt=undef,f32 --bia_mask=1,2 1x1:1x1") == [
        "1x1:1x1",
        "--bia-dt=f32 --bia_mask=1 1x1:1x1",
        "--bia-dt=f32 1x1:1x1",
    ]


def test_reset_keeps_global_options():
    kept = case("--mode=p -v2 --eltwise --engine=cpu --perf-template=%impl% --match=no --impl=x --reset 4").settings
    assert (kept.mode, kept.verbose, kept.engine, kept.perf_template, kept.impl) == ("P", 2, "cpu", "%impl%", ())


def test_match_sees_options_and_deduced_values_and_stops_at_a_miss():
    assert repros("--conv --match=oh6 ic1oc1ih8kh3 ic1oc1ih9kh3") == ["ic1ih8oc1oh6kh3ph0"]
    assert repros("--eltwise --match=f16 --dt=f16,f32,bf16 2") == ["--dt=f16 2"]


@pytest.mark.parametrize(
    ("pattern", "hit", "miss"),
    [
        ("a+b", "a+b", "aab"),
        (r"\(ab\)\{2\}", "abab", "(ab){2}"),
        (r"x\|y", "y", "|"),
        ("*3", "a*3", "3"),
        (r"[[:digit:]\]$", "a\\", "1a"),
        ("[]+]z", "]z", "az"),
    ],
)
def test_match_is_a_basic_regex(pattern, hit, miss):
    assert basic_regex(pattern).search(hit)
    assert not basic_regex(pattern).search(miss)


def test_batch_files(tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "top").write_text(f"--dt=f16, \\ # a comment\n# more\n bf\\\n16 --batch={tmp_path}/deep/inner 3 #4\n")
    (tmp_path / "deep" / "inner").write_bytes(b'\xef\xbb\xbf--batch=leaf\r\n--dt=\r\n2_n"a#b"')
    (tmp_path / "leaf").write_text("1")
    (tmp_path / "deep" / "leaf").write_text("9")  # the older folder wins
    found = cases(f"--eltwise --batch={tmp_path}/top")
    assert [(each.op.src.dtype, each.op.src.size) for each in found] == [
        ("f16", 1),
        ("bf16", 1),
        ("f32", 2),
        ("f32", 3),
    ]
    assert (found[2].name, found[2].where) == ("a#b", f"{tmp_path}/deep/inner:3: ")


@pytest.mark.parametrize(
    ("driver", "name", "shapes", "layers", "multiply_adds"),
    [  # the published totals, less the classifier's 2.0, 123.6 and 1.0 million
        ("conv", "resnet50", 20, 53, 3.856e9),
        ("conv", "vgg19", 9, 16, 19.508e9),
        ("conv", "mobilenet", 19, 27, 0.568e9),
        ("matmul", "bert", 5, 96, 12 * (12 * 128 * 768**2 + 2 * 128**2 * 768)),
    ],
)
def test_shipped_lists_add_up_to_their_networks(driver, name, shapes, layers, multiply_adds):
    found = cases(f"--{driver} --batch={name}")
    assert (len({each.op for each in found}), sum(each.count for each in found)) == (shapes, layers)
    assert sum(each.count * each.flops for each in found) == pytest.approx(2 * multiply_adds, rel=1e-3)
    assert all(each.op.algorithm == "auto" for each in found if driver == "conv")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--matmul --encoding=packed+0.99:: 1x1:1x1", "sparse"),
        ("--matmul --attr-post-ops=sum:1:0:s32 1x1:1x1", "reads f32 as s32"),
        ("--matmul --attr-post-ops=dw:k3s1p1 1x1:1x1", "dw"),
        ("--eltwise --dt=f4_e3m0 4", "f4_e3m0"),
    ],
)
def test_what_is_not_built_is_unimplemented(line, reason):
    with pytest.raises(pl.Unimplemented, match=reason):
        case(line).primitive_desc(pl.Engine("cpu"))


@pytest.mark.parametrize(
    "line",
    [
        "--eltwise --alg=clip --alpha=1 4",
        "--eltwise --alg=elu_dst --alpha=-1 4",
        "--eltwise --alg=round --dt=f16 4",
        "--eltwise --dir=BWD_D --inplace=true 4",
        "--pool --alg=avg_np ic1iw8kw2dw1pw2",
        "--reorder --attr-zero-points=src:common:1 4",
        "--reorder --ddt=s8 --attr-zero-points=dst:common:1 --attr-post-ops=sum 4",
        "--matmul --stag=ab --runtime_dims_masks=1:0 1x1:1x1",
        "--matmul --stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=2:0 1x1:1x1",
        "--matmul --stag=abc --wtag=abc --dtag=abc --runtime_dims_masks=0:1 1x1x1:1x1x1",
    ],
)
def test_benchdnns_invalid_cases_are_skipped(line):
    with pytest.raises(Skipped, match="Invalid case"):
        _ = case(line).op


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ic1", "no driver is named"),
        ("--convolution ic1", "--convolution is not a driver"),
        ("--brgemm 2x2", "--brgemm: this driver of benchdnn is not implemented"),
        ("--conv --brgemm", "--brgemm: this driver of benchdnn is not implemented"),
        ("--conv --stags=abx", "did you mean --stag?"),
        ("--matmul --mb=2", "--matmul has no such option"),
        ("--conv --dt", "needs a value"),
        ("--conv --dt=f33", "the type is 'f33'; it must be one of f32"),
        ("--conv --dt=f32:f32", "needs 1 or 3"),
        ("--conv --stag=nhwq", "the tag 'nhwq' is unknown"),
        ("--conv --mode=X", "one of C, P"),
        ("--conv --engine=tpu", "the engine is 'tpu'"),
        ("--conv --mb=-1", "whole number"),
        ("--conv --match=\\(", "not a basic regular expression"),
        ("--conv --perf-template=%speed%", "%speed% is unknown"),
        ("--conv --attr-post-ops=rellu", "the post-op is 'rellu'"),
        ("--conv --attr-post-ops=add", "the type is ''"),
        ("--conv --attr-post-ops=relu:x", "'x' must be a number"),
        ("--conv --attr-scales=bias:common", "the argument is 'bias'"),
        ("--conv --attr-scales=src:per_row", "the policy is 'per_row'"),
        ("--conv --batch=missing", "no such file; --batch=FILE takes a path or one of bert, mobilenet"),
        ("--conv ic1ih8kh3", "oc is missing"),
        ("--conv ic1oc1", "no spatial axis"),
        ("--conv ic1oc1ih8kh3kw1", "iw is missing"),
        ("--conv ic1oc1id8kd3iw8kw1", "d alone for a cube"),
        ("--conv ic1oc1ih8kh3sh0", "sh is 0"),
        ("--conv g0ic1oc1ih8kh3", "g is 0"),
        ("--conv ic1oc1ih8kh3ph-1", "cannot be negative"),
        ("--conv ic1oc1ih2kh5", "the kernel must fit"),
        ("--conv ic1.5oc1ih8kh3", "whole number"),
        ("--conv ic1__oc1ih8kh3", "cannot read '_oc1ih8kh3'"),
        ("--pool ic1oc1ih8kh3", "cannot read 'oc1"),
        ("--matmul 2x3", "the form AxBx...:AxBx..."),
        ("--eltwise 2xx3", "whole number"),
        ("--eltwise " + "9" * 5000, "at most 18 digits"),
        ("--eltwise " + " ".join(f"--{name}={'1,' * 101}" for name in ("mb", "alpha", "beta")) + " 2", "the limit"),
    ],
    ids=lambda text: text[:40],
)
def test_usage_errors(line, message):
    with pytest.raises(UsageError) as error:
        cases(line)
    assert message in str(error.value)
    assert len(str(error.value)) < 600


def test_an_option_after_the_last_problem_warns(primlib):
    _, out, err = primlib("bench --eltwise --mode=L 4 --mode=P --dt=f16")
    assert "listed:1" in out and "--mode=P has no effect" in err


AXIS = st.fixed_dictionaries(
    {"i": st.integers(5, 9), "k": st.integers(1, 3)},
    optional={"o": st.integers(1, 9), "s": st.integers(1, 3), "p": st.integers(0, 3), "d": st.integers(0, 1)},
)


@given(st.sampled_from(["w", "h", "d", "hw", "dhw"]), st.lists(AXIS, min_size=3), st.text("a*$;'\"`", max_size=4))
def test_a_reproducer_survives_a_shell_and_gives_the_same_case(names, axes, name):
    problem = "".join(f"{key}{axis}{value}" for axis, keys in zip(names, axes) for key, value in keys.items())
    first = case(f"--engine=cpu --conv --mb=3 --dir=bwd_d --impl=ref g2ic4oc2{problem}n{name}")
    [again] = expand(shlex.split(first.repro))
    assert (again.problem.keys, again.problem.axes) == (first.problem.keys, first.problem.axes)
    assert (again.spelled, again.settings) == (first.spelled, first.settings)
    assert not set("$;`") & set(name) or first.repro.endswith("'")
