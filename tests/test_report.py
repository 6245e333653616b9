"""What dispatch tells a user: the report, its advice, the warning of a slow path, and the switch for Winograd."""

import pickle
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import primlib as pl
from primlib import cli, graph
from primlib.cl.profiles import profile_engine
from primlib.cl.registry import BUILT_IN, all_built_in
from primlib.planning import slow_path
from primlib.planning.implementation import Implementation
from primlib.planning.require import require, require_layouts, require_types
from tests.cl.handwritten import plan
from tests.processes import python

AVX2_FILE = str(Path(__file__).parents[1] / "docs/avx2.json")
H100 = profile_engine("h100")
AVX2 = profile_engine(AVX2_FILE)


def conv(dtype="f32", **parameters):
    src, weights = pl.MemoryDesc((8, 64, 56, 56), dtype, "any"), pl.MemoryDesc((64, 64, 3, 3), dtype, "any")
    return pl.ConvForward(src, weights, padding=1, **parameters)


def relu(dims, dtype="f32", layout=None):
    return pl.EltwiseForward(pl.MemoryDesc(dims, dtype, layout), algorithm="relu")


@pytest.fixture
def fussy(monkeypatch):
    """Eltwise has a fast kernel, for channels-last f32 without post-ops, and the generic one. No warning has come."""

    def planner(op, attr, device):
        require_types(op, ["f32"])
        require_layouts(op, attr, src="axb")
        require(not attr.post_ops, "there are post-ops; needs none")
        return [plan("")]

    generic = all_built_in()[pl.EltwiseForward][-1]
    monkeypatch.setitem(BUILT_IN, pl.EltwiseForward, [Implementation("fussy", planner), generic])
    monkeypatch.setattr(slow_path, "_seen", set())


@pytest.mark.parametrize(("engine", "other"), [(AVX2, "gpu"), (H100, "cpu")])
def test_the_report_reads_at_a_glance(engine, other):
    report = pl.dispatch(engine, conv(), pl.Attr([pl.PostEltwise("relu")]))
    text = str(report)
    assert max(map(len, text.splitlines())) <= 100
    title, _, answers = " ".join(text.split()).partition("(profile) ")
    assert "padding=((1,1),(1,1)) post_ops=relu on" in title and "strides" not in title
    layout = report.chosen.best_plan.descs["src"].spelling
    assert answers.startswith(f"{report.chosen.name} chosen plan {report.chosen.plan.label}; layouts src={layout}")
    others = [entry.name for entry in report.entries if "kernel family" in entry.reason]
    assert answers.endswith(f"for {other.upper()}s only: {', '.join(others)}")
    assert "kernel family" not in answers


def test_a_forced_kernel_of_the_other_family_gives_its_reason():
    assert "the device runs the cpu kernel family" in str(pl.dispatch(AVX2, conv(), impl="cl:conv:tiled_gpu"))


def test_many_tensors_stay_short():
    report = pl.dispatch(AVX2, pl.Concat([pl.MemoryDesc((2, 16))] * 100, axis=0))
    assert "(90 more) dst=200x16" in " ".join(str(report).split())


def test_a_report_from_the_release_still_prints():
    report = pl.dispatch(pl.Engine("cpu"), relu((4,)))
    for name in vars(report).keys() - {"problem", "entries"}:
        del vars(report)[name]
    object.__setattr__(report, "entries", (replace(report.entries[0], best_plan=None),))
    pickled = pickle.dumps(report, 0).replace(b"primlib.planning.report", b"primlib.planning.dispatch")
    assert str(pickle.loads(pickled)).endswith("cpu:eltwise:ref  chosen")


@pytest.mark.parametrize(
    ("dtype", "layout", "post_ops", "advice"),
    [
        ("f32", "axb", 0, None),
        ("f32", "abx", 0, "channels-last data (layout axb)"),
        ("f16", "axb", 0, "f32 for every tensor"),
        ("f32", "axb", 1, "no post-ops"),
        ("f16", "abx", 0, "channels-last data (layout axb) and f32 for every tensor"),
        ("f16", "abx", 1, None),
    ],
)
def test_advice_is_only_what_works(fussy, dtype, layout, post_ops, advice):
    report = pl.dispatch(AVX2, relu((2, 3, 4), dtype, layout), pl.Attr([pl.PostEltwise("abs")] * post_ops))
    assert report.advice == ((f"{advice}, for fussy",) if advice else ())
    assert ("try:" in str(report)) == bool(advice)


def test_an_error_has_the_advice():
    with pytest.raises(pl.Unimplemented, match="try: algorithm auto, for cl:conv:direct_cpu"):
        pl.PrimitiveDesc(AVX2, conv(algorithm="winograd", strides=2, training=True))


def test_a_batch_ends_with_counts(fussy, capsys):
    assert (
        cli.main(["dispatch", "--device-profile=h100", "--eltwise", "--alg=relu", "--tag=abx,axb", "2x3x4", "2x3x5"])
        == 0
    )
    lines = capsys.readouterr().out.split("\n\n")[-1].splitlines()
    assert lines[:4] == ["4 cases, 2 on a generic kernel", "  2  cl:eltwise:ref", "  2  fussy", "on a generic kernel:"]
    assert [line.split()[-1] for line in lines[4:]] == ["2x3x4", "2x3x5"]


def test_a_large_problem_on_a_generic_kernel_warns_once(fussy, cpu_family):
    def create(rows, engine=cpu_family, **options):
        pl.Primitive(pl.PrimitiveDesc(engine, relu((rows, 32, 32)), **options))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pl.PerformanceWarning)
        create(511)
        create(512, impl="cl:eltwise:ref")
        create(512, pl.Engine("cpu"))
        assert not caught
        create(512)
        create(513)
    [warning] = caught
    assert warning.category is pl.PerformanceWarning and warning.filename == __file__
    assert "needs axb" in str(warning.message) and "try: channels-last" in str(warning.message)


def test_small_tensors_with_many_products_are_a_large_problem():
    square = pl.MemoryDesc((256, 256))
    assert slow_path._is_large(pl.Matmul(square, square))
    assert not slow_path._is_large(pl.Matmul(pl.MemoryDesc((4, 256)), square))


def test_an_engine_without_winograd_keeps_it_out_of_a_program(cpu_family, monkeypatch):
    g = graph.Graph()
    g.output("y", graph.conv(g.input("x", (pl.Dim("n"), 64, 56, 56)), np.ones((64, 64, 3, 3), "f4"), padding=1))
    assert "winograd" in str(g.compile(cpu_family))
    monkeypatch.setenv("PRIMLIB_KERNELS", "cpu")
    direct = pl.Engine("opencl", winograd=False)
    assert "winograd" not in str(g.compile(direct))
    assert direct != pl.Engine("opencl")
    with pytest.raises(pl.Unimplemented, match="the engine has winograd=False"):
        pl.PrimitiveDesc(direct, conv(algorithm="winograd"))


def test_the_environment_keeps_winograd_out_of_a_process(monkeypatch):
    assert pl.PrimitiveDesc(profile_engine(AVX2_FILE), conv()).algorithm == "winograd"
    monkeypatch.setenv("PRIMLIB_WINOGRAD", "0")
    pd = pl.PrimitiveDesc(profile_engine(AVX2_FILE), conv())
    assert {variant.algorithm for variant in (pd, *pd.variants())} == {"direct"}
    assert not pl.Engine("cpu").winograd and pl.Engine("cpu", winograd=True).winograd
    monkeypatch.setenv("PRIMLIB_WINOGRAD", "never")
    with pytest.raises(pl.InvalidArgument, match="PRIMLIB_WINOGRAD is 'never'; it must be one of 0, 1"):
        pl.Engine("cpu")


def test_a_plan_from_the_disk_cache_warns_too(tmp_path):
    code = """
        import warnings
        import primlib as pl
        op = pl.EltwiseForward(pl.MemoryDesc((2**19,)), algorithm="relu")
        with warnings.catch_warnings(record=True) as caught:
            pd = pl.PrimitiveDesc(pl.Engine("opencl"), op)
            is_cached = pd._chosen_plan is None
            pl.Primitive(pd).prepare()
        print(is_cached, *(warning.category.__name__ for warning in caught))
    """
    settings = {"PRIMLIB_CACHE_DIR": tmp_path, "PRIMLIB_PLAN_CACHE": "1", "PRIMLIB_SKIP_IMPL": "cl:eltwise:vector"}
    assert [python(code, **settings) for _ in range(2)] == ["False PerformanceWarning", "True PerformanceWarning"]


def test_no_advice_drops_the_zero_points_that_precomputed_reductions_need():
    op = pl.Matmul(pl.MemoryDesc((3, 24), "u8"), pl.MemoryDesc((24, 9), "u8"), dst=pl.MemoryDesc((3, 9)))
    zero_points = {"src": pl.Quant(mask=2), "weights": pl.Quant()}
    attr = pl.Attr(zero_points=zero_points, precomputed_reductions=1)
    with pytest.raises(pl.Unimplemented) as refusal:
        pl.PrimitiveDesc(AVX2, op, attr, impl="cl:matmul:panel_cpu")
    assert "no zero points" not in str(refusal.value)
