"""Models whose dims or control flow depend on their data. Each runs on several inputs, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import primlib as pl
from primlib.cl.driver.compiler import Compiler
from primlib.interop.onnx import load
from primlib.interop.onnx.stages.stage import CompiledStage

REFERENCE = pl.Engine("cpu")
CONSTANTS = """int64 i0 = {0}, int64 i1 = {1}, int64 i3 = {3}, int64[1] zero = {0}, int64[1] one = {1},
    int64[1] two = {2}, int64[1] minus = {-1}, int64[1] far = {1000}, float f0 = {0}, float half = {0.5},
    bool yes = {1}"""
COUNT = (
    "big = Greater(x, f0) ones = Cast<to = 7>(big) count = ReduceSum<keepdims = 0>(ones) size = Unsqueeze(count, zero)"
)
SHAPES = [(3, 4), (5, 6), (7, 5), (1, 1), (2, 9), (0, 3)]

BODIES = {
    "NonZero": "p = NonZero(big) y = Cast<to = 1>(p)",
    "masked": "p = NonZero(big) t = Transpose(p) v = GatherND(x, t) w = Neg(v) y = ScatterND(x, t, w)",
    "Compress": "m = ReduceSum<keepdims = 0>(x, one) c = Greater(m, f0) y = Compress<axis = 0>(x, c)",
    "Range": "r = Range(i0, count, i1) u = Unsqueeze(r, zero) y = Cast<to = 1>(u)",
    "Range of floats": "e = Cast<to = 1>(count) s = Neg(half) r = Range(s, e, half) y = Unsqueeze(r, zero)",
    "Expand": "s = Concat<axis = 0>(size, two) y = Expand(half, s)",
    "Slice from the end": "start = Neg(size) f = Flatten<axis = 0>(x) y = Slice(f, start, far, one)",
    "Pad": "p = Concat<axis = 0>(zero, size, zero, minus) y = Pad(x, p, half)",
    "TopK": "f = Flatten<axis = 0>(x) y, i = TopK(f, size)",
    "If": """s = ReduceSum<keepdims = 0>(x) c = Greater(s, f0)
        y = If(c) <then_branch = a () => (float[?, ?] r) { p = NonZero(big) r = Cast<to = 1>(p) },
                   else_branch = b () => (float[?, ?] r) { r = Neg(x) }>""",
    "for": """y = Loop(count, "", x) <body = b (int64 i, bool c, float[?, ?] v) => (bool d, float[?, ?] w) {
        d = Identity(c) f = Cast<to = 1>(i) h = Mul(v, half) w = Add(h, f) }>""",
    "while": """y = Loop("", yes, x) <body = b (int64 i, bool c, float[?, ?] v) => (bool d, float[?, ?] w) {
        d = Less(i, count) w = Concat<axis = 1>(v, x) }>""",
    "collecting": """n = Add(count, i1) y = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[?] w) {
        d = Identity(c) f = Cast<to = 1>(i) m = ReduceSum<keepdims = 0>(x, zero) w = Mul(m, f) }>""",
    "nested": """y = Loop(i3, "", x) <body = b (int64 i, bool c, float[?, ?] v) => (bool d, float[?, ?] w) {
        d = Identity(c)
        w = Loop(i, "", v) <body = e (int64 j, bool k, float[?, ?] p) => (bool l, float[?, ?] q) {
            l = Identity(k) q = Add(p, x) }> }>""",
    "Scan": """s = ReduceSum<keepdims = 0>(x, one)
        last, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], body = b (float[?] v, float[?] e) => (float[?] w, float[?] o) {
                w = Add(v, e) o = Mul(w, e) }>""",
    "sequence": """s = SplitToSequence<axis = 1>(x, i3) a = SequenceAt(s, i0) n = Neg(a) t = SequenceInsert(s, n)
        u = SequenceErase(t, i0) y = ConcatFromSequence<axis = 1>(u)""",
    "growing sequence": """e = SequenceConstruct(x)
        s = Loop(count, "", e) <body = b (int64 i, bool c, seq(float[?, ?]) v) => (bool d, seq(float[?, ?]) w) {
            d = Identity(c) l = SequenceAt(v, i) h = Mul(l, half) w = SequenceInsert(v, h) }>
        y = ConcatFromSequence<axis = 0>(s)""",
}


def parse(body, inputs="float[rows, columns] x", outputs="float[?, ?] y"):
    text = f"g ({inputs}) => ({outputs}) <{CONSTANTS}> {{ {body} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')


def checker(proto, engine=REFERENCE):
    """Returns a function that checks one run against ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session, model = onnxruntime.InferenceSession(proto.SerializeToString(), options), load(proto, engine)

    def check(**inputs):
        for got, expected in zip(model.run(inputs).values(), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(got, expected, 1e-5, 1e-5, strict=True)

    return check


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


@pytest.fixture
def stages(monkeypatch):
    """The stages that have been translated."""
    made, translate = [], CompiledStage._translate_narrowing
    monkeypatch.setattr(
        CompiledStage, "_translate_narrowing", lambda *given: made.append(given[0]) or translate(*given)
    )
    return made


@pytest.mark.parametrize("name", BODIES)
def test_results_agree_at_every_size(name):
    check = checker(parse(f"{COUNT} {BODIES[name]}"))
    for shape in SHAPES[:-1] if name in ("Scan", "sequence") else SHAPES:
        check(x=normal(*shape))
    check(x=-abs(normal(2, 3)))


@pytest.mark.parametrize("name", [name for name in BODIES if name not in ("If", "sequence")])
def test_a_new_size_needs_no_new_stage(name, stages):
    check = checker(parse(f"{COUNT} {BODIES[name]}"))
    check(x=normal(5, 6))
    stages.clear()
    check(x=normal(7, 5))
    assert not stages


@pytest.mark.parametrize("name", ["masked", "while"])
def test_a_new_size_compiles_nothing(name, cpu_family, monkeypatch):
    kernels, program = set(), Compiler.program
    monkeypatch.setattr(Compiler, "program", lambda self, call: kernels.add(self._key(call)) or program(self, call))
    check = checker(parse(f"{COUNT} {BODIES[name]}"), cpu_family)
    check(x=normal(5, 6))
    first = set(kernels)
    check(x=normal(7, 5))
    assert first and kernels == first


def test_a_branch_that_gives_a_large_constant_is_translated_once(stages):
    table = f"Constant<value = float[1, 99] {{{', '.join('1' * 99)}}}>()"
    body = f"""{COUNT} c = Greater(count, i0)
        t = If(c) <then_branch = a () => (float[?, ?] r) {{ r = {table} }}, else_branch = b () => (float[?, ?] r) {{
            r = Neg(x) }}>
        y = Add(t, x)"""
    check = checker(parse(body))
    check(x=normal(2, 99))
    stages.clear()
    check(x=normal(3, 99))
    assert not stages


def test_new_values_of_a_small_input_become_dims(stages):
    check = checker(parse("r = Range(i0, n, i1) u = Unsqueeze(r, zero) y = Cast<to = 1>(u)", "int64 n"))
    for n in 3, 4, 9, 3, 700:
        check(n=np.array(n))
    assert len(stages) == 2  # one reads n, and one computes


@pytest.mark.parametrize("attributes", ["", "<sorted = 0>", "<axis = 0>", "<axis = -1, sorted = 0>", "<axis = 1>"])
@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_unique(attributes, dtype):
    dims = "?, ?, ?" if "axis" in attributes else "?"
    outputs = f"{dtype}[{dims}] y, int64[?] i, int64[?] j, int64[?] n"
    check = checker(parse(f"y, i, j, n = Unique{attributes}(x)", f"{dtype}[a, b, c] x", outputs))
    for shape in (40, 3, 1), (1, 5, 30), (1, 1, 1), (2, 9, 2):
        check(x=np.random.default_rng(0).integers(-1, 1, shape).astype("f4" if dtype == "float" else "i8"))


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    body = f"y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, limit, overlap, least)"
    inputs = "float[b, n, 4] boxes, float[b, c, n] scores, int64[1] limit, float[1] overlap, float[1] least"
    check = checker(parse(body, inputs, "int64[?, 3] y"))
    for count, limit, overlap, least in (50, 2**40, 0.3, -1), (31, 4, 0.1, 0), (9, 0, 0.5, 0), (20, 9, 0.5, 99):
        numbers = {"limit": np.array([limit]), "overlap": np.float32([overlap]), "least": np.float32([least])}
        check(boxes=abs(normal(2, count, 4)), scores=normal(2, 3, count), **numbers)


def test_sequences_and_optionals_pass_in_and_out():
    body = "h = OptionalHasElement(o) t = SequenceInsert(s, half) p = Identity(o)"
    outputs = "seq(float[]) t, bool h, optional(float[n]) p"
    model = load(parse(body, "seq(float[]) s, optional(float[n]) o", outputs), REFERENCE)
    results = model.run({"s": [np.ones(2), np.zeros((1, 3))], "o": None})
    assert [x.tolist() for x in results["t"]] == [[1, 1], [[0, 0, 0]], 0.5]
    assert not results["h"] and results["p"] is None
    assert model.run({"s": [], "o": [1.5]})["p"].tolist() == [1.5]
    with pytest.raises(pl.InvalidArgument, match="'s' has type ndarray; it is a sequence"):
        model.run({"s": np.ones(2), "o": None})


def test_a_result_on_the_device_outlasts_the_next_run():
    model = load(parse(f"{COUNT} {BODIES['masked']}"), REFERENCE)
    x = normal(3, 4)
    first = model.run({"x": x}, on_device=["y"])["y"]
    model.run({"x": 2 * x}, on_device=["y"])
    np.testing.assert_array_equal(model.run({"x": first})["y"], -abs(x))
    np.testing.assert_array_equal(first.to_numpy(), -abs(x))


def test_the_programs_of_a_run_can_be_profiled():
    model = load(parse(f"{COUNT} {BODIES['masked']}"), REFERENCE)
    assert model.runs_in_stages
    assert [bool(program.profile(1).steps) for program in model.programs({"x": normal(3, 4)})] == [True, True]
    with pytest.raises(pl.Unimplemented, match=r"use programs\(\)"):
        model.program({"x": normal(3, 4)})


@pytest.mark.parametrize(
    "body, message",
    [
        ("s = SequenceConstruct(x) y = SequenceAt(s, i3)", "SequenceAt 'y': position is 3"),
        ("s = SplitToSequence(x, far) y = SequenceAt(s, i0)", r"split is \[1000\]; it must add up to 3"),
        ("t = Transpose(x) s = SequenceConstruct(x, t) y = ConcatFromSequence<axis = 0>(s)", "only axis 0 may differ"),
        ("s = SequenceConstruct(x) y = Neg(s)", "Neg 'y': an input is a sequence"),
        (f"{COUNT} s = Concat<axis = 0>(size, far) y = Reshape(x, s)", "Reshape 'y' on dims"),
    ],
)
def test_an_error_names_its_node(body, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        load(parse(body), REFERENCE).run({"x": normal(3, 4)})
