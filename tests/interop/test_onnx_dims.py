"""Dynamic dims stay symbolic. Each model runs at several sizes, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import primlib as pl
from primlib.interop.onnx import load

REFERENCE = pl.Engine("cpu")
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "minus": -1, "back": -3, "far": 2**63 - 1}
CONSTANTS = ", ".join(f"int64[1] {name} = {{{number}}}" for name, number in NUMBERS.items())
SIZES = "shape = Shape(x) b = Gather(shape, zero) n = Gather(shape, one)"
GROWING = [(2, 5), (1, 4), (3, 9)]


def parse(body, inputs="float[batch, length] x", output="float[?, ?] y"):
    text = f"g ({inputs}) => ({output}) <{CONSTANTS}> {{ {SIZES} {body} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')


def notes_of_programs(proto, runs, engine=REFERENCE):
    """Checks each run, which gives the shapes of the inputs. Returns the notes of each program that was needed."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session, model = onnxruntime.InferenceSession(proto.SerializeToString(), options), load(proto, engine)
    rng, programs = np.random.default_rng(0), {}
    for shapes in runs:
        inputs = {name: rng.normal(size=shape).astype("f4") for name, shape in zip(model.inputs, shapes)}
        np.testing.assert_allclose(model.run(inputs)["y"], session.run(None, inputs)[0], atol=1e-5, strict=True)
        programs[model.program(inputs)] = None
    return [program.notes for program in programs]


@pytest.mark.parametrize(
    "body",
    [
        "count = Mul(b, n) s = Concat<axis = 0>(one, count) y = Reshape(x, s)",
        "s = Concat<axis = 0>(minus, b) y = Reshape(x, s)",
        "s = Concat<axis = 0>(b, minus) free = Equal(s, minus) t = Where(free, one, s) y = Expand(x, t)",
        "half = Div(n, two) y = Slice(x, half, far, one)",
        "odd = Mod(n, two) end = Sub(n, odd) y = Slice(x, zero, end, one, two)",
        "y = Slice(x, minus, back, one, minus)",
        "c = ConstantOfShape<value = float[1] {2}>(shape) t = Trilu<upper = 0>(c, one) y = Mul(x, t)",
        "z = Squeeze(zero) e = Squeeze(n) o = Squeeze(one) r = Range(z, e, o) f = Cast<to = 1>(r) y = Add(x, f)",
        "f = Cast<to = 1>(n) r = Sqrt(f) y = Div(x, r)",
        "y = Tile(x, shape)",
        'y = Einsum<equation = "bi,bj->ij">(x, x)',
        "e = EyeLike<k = 1>(x) h = Hardmax(x) y = Sub(e, h)",
        "i = ArgMax<axis = 1, keepdims = 0>(x) v = Constant<value_floats = [1.0, 5.0]>() y = OneHot(i, n, v)",
        "y = MeanVarianceNormalization<axes = [1]>(x)",
        'p = Concat<axis = 0>(zero, two, zero, three) y = Pad<mode = "reflect">(x, p)',
        "rest = Sub(n, one) s = Concat<axis = 0>(one, rest) first, y = Split<axis = 1>(x, s)",
        "last = Sub(n, one) y = Gather<axis = 1>(x, last)",
    ],
)
def test_one_program_serves_all_sizes(body):
    assert len(notes_of_programs(parse(body), [[shape] for shape in GROWING])) == 1


def test_a_causal_mask_at_changing_sizes_on_opencl(cpu_family):
    body = """z = Squeeze(zero) e = Squeeze(n) o = Squeeze(one) r = Range(z, e, o) last = Sub(r, b)
        seen = Less(last, one) f = Cast<to = 1>(n) y = Where(seen, x, f)"""
    assert len(notes_of_programs(parse(body), [[shape] for shape in GROWING], cpu_family)) == 1


def test_buckets_of_positions_see_each_rounding_to_f32(engine):
    """In f64, log(2) over the f32 nearest to log(16) falls just short of a quarter."""
    body = """o = Squeeze(one) e = Squeeze(n) r = Range(o, e, o) f = Cast<to = 1>(r) l = Log(f)
        base = Constant<value_float = 2.7725887>() four = Constant<value_float = 4.0>()
        share = Div(l, base) scaled = Mul(share, four) y = Cast<to = 7>(scaled)"""
    assert len(notes_of_programs(parse(body, output="int64[?] y"), [[(1, 40)], [(1, 300)]], engine)) == 1


def test_an_output_that_is_a_shape():
    proto = parse("y = Concat<axis = 0>(n, three, b)", output="int64[3] y")
    assert notes_of_programs(proto, [[shape] for shape in GROWING]) == [[]]


def test_a_slice_that_is_cut_short_gets_a_program_of_its_own():
    notes = notes_of_programs(parse("y = Slice(x, zero, three, one)"), [[(2, 5)], [(1, 2)], [(4, 3)], [(3, 1)]])
    assert notes == [["length >= 3 for Slice 'y'"], ["length <= 2 for Slice 'y'"]]


def test_a_branch_is_chosen_by_the_sizes():
    body = """is_long = Greater(n, three) y = If(is_long) <
        then_branch = t () => (float[?, ?] r) <float k = {2}> { r = Mul(x, k) },
        else_branch = e () => (float[?, ?] r) <float k = {3}> { r = Add(x, k) }>"""
    notes = notes_of_programs(parse(body), [[(2, 5)], [(1, 2)], [(4, 4)], [(3, 3)]])
    assert notes == [["length >= 4 for Greater 'is_long'"], ["length <= 3 for Greater 'is_long'"]]


def test_only_the_dim_that_an_operator_needs_is_fixed():
    proto = parse("s = Constant<value = float[2] {1, 0.5}>() y = Resize(x, , s)")
    notes = notes_of_programs(proto, [[(2, 6)], [(5, 6)], [(2, 7)]])
    assert notes == [["length is fixed at 6 by Resize 'y'"], ["length is fixed at 7 by Resize 'y'"]]


def test_a_dim_becomes_a_multiple():
    proto = parse("s = Concat<axis = 0>(b, minus, three) r = Reshape(x, s) y = ReduceSum<keepdims = 0>(r, one)")
    assert notes_of_programs(proto, [[(2, 6)], [(1, 9)]]) == [["length is a multiple of 3 for Reshape 'r'"]]


def test_dims_of_different_names_that_must_agree():
    inputs = "float[batch, length] x, float[batch, past] cache, float[batch, total] mask"
    proto = parse("all = Concat<axis = 1>(cache, x) y = Add(all, mask)", inputs)
    runs = [[(2, 1), (2, 4), (2, 5)], [(1, 3), (1, 6), (1, 9)], [(2, 3), (2, 0), (2, 3)], [(2, 3), (2, 2), (2, 1)]]
    first, empty_cache, broadcast = notes_of_programs(proto, runs)
    assert first == ["total is length+past for Add 'y'"] and len(empty_cache) == 1
    assert broadcast[0] == "total is fixed at 1 by Add 'y'"


def test_one_name_for_dims_of_different_sizes():
    proto = parse("y = Transpose(x)", "float[n, n] x")
    assert len(notes_of_programs(proto, [[(2, 2)], [(3, 3)], [(2, 3)], [(4, 1)]])) == 2


def test_an_error_shows_the_real_sizes():
    model = load(parse("t = Transpose(x) y = Add(x, t)"), REFERENCE)
    with pytest.raises(pl.InvalidArgument, match=r"Add 'y' on dims \(2, 3\), \(3, 2\)"):
        model.run({"x": np.zeros((2, 3))})


def test_dims_are_fixed_or_bounded_at_load():
    dims = {"batch": 2, "length": pl.Dim("tokens", max=8)}
    model = load(parse("y = Neg(x)"), REFERENCE, dims=dims, typical={"length": 5})
    assert model.inputs["x"].dims == (2, "length")
    assert "chosen at tokens=5" in str(model.program({"x": np.zeros((2, 8))}))
    for shape, message in ((2, 9), "tokens is 9; it must be at most 8"), ((1, 8), r"the model needs \(2, 'length'\)"):
        with pytest.raises(pl.InvalidArgument, match=message):
            model.run({"x": np.zeros(shape)})
    with pytest.raises(pl.InvalidArgument, match="no dynamic dim named 'size'; there are 'batch', 'length'"):
        load(parse("y = Neg(x)"), REFERENCE, dims={"size": 1})
