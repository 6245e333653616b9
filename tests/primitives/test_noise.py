"""Dropout, stochastic rounding and accumulation modes, and the random numbers behind them."""

import pickle

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
import torch

import primlib as pl
from primlib import graph
from primlib.bench.parse.grammar import expand
from primlib.bench.run.runner import run_cases
from primlib.codec import decode, encode, problem_key
from primlib.dtypes import DTYPES

D = pl.MemoryDesc
CPU = pl.Engine("cpu")
STATE = D((2,), "s64")
MASKED = pl.Attr(dropout=pl.FusedDropout(mask=True))
STOCHASTIC = pl.Attr(rounding="stochastic")


def execute(engine, op, attr=None, **given):
    """Run with arrays as memories and anything else as it is. Return every tensor."""
    pd = pl.PrimitiveDesc(engine, op, attr)
    memories = {name: pl.Memory(desc, engine) for name, desc in pd.descs.items()}
    for name, value in given.items():
        if isinstance(value, np.ndarray):
            memories[name].write(value)
    numbers = {name: value for name, value in given.items() if not isinstance(value, np.ndarray)}
    pl.Primitive(pd).execute(pl.Stream(engine), **memories | numbers)
    return {name: memory.to_numpy() for name, memory in memories.items()}


def uniform(dims, seed, offset):
    return execute(CPU, pl.Random(STATE, D(dims)), state=np.array([seed, offset]))["dst"]


def test_a_state_of_64_bits_gives_a_known_answer_of_random123(engine):
    """The vector's counter is (0, 0, 0, 0), so only the two halves of the key can be moved against each other."""
    op = pl.Random(STATE, D((4,)), STATE, sequence=1)
    got = execute(engine, op, state=np.array([-(2**32), 0]))  # the high half and the sequence add up to 0
    assert (got["dst"] * 2**24).tolist() == [word >> 8 for word in (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)]
    got = execute(engine, op, state=np.array([2**62 + 1, 2**63 - 1]))
    assert got["next_state"].tolist() == [2**62 + 1, -(2**63)]


def test_each_half_of_the_seed_and_of_the_offset_counts():
    draws = [uniform((4,), *state).tobytes() for state in [(0, 0), (1, 0), (2**32, 0), (0, 1), (0, 2**32)]]
    assert len(set(draws)) == 5


def test_normal_numbers_are_normal_and_their_pairs_independent():
    op = pl.Random(STATE, D((20000, 2)), distribution="normal")
    values = execute(CPU, op, state=np.array([5, 0]))["dst"]
    assert scipy.stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(values.T)[0, 1]) < 0.03 and abs(np.corrcoef(values.T**2)[0, 1]) < 0.03


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_dropout_is_pytorchs_with_the_same_mask_and_precedes_the_post_ops(p):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(60, 8)).astype("f4"), rng.normal(size=(8, 50)).astype("f4")
    attr = pl.Attr([pl.PostEltwise("linear", 1, 5)], dropout=pl.FusedDropout(mask=True))
    op = pl.Matmul(D(a.shape), D(b.shape), dst=D((60, 50), "f32", "ba"))
    got = execute(CPU, op, attr, src=a, weights=b, dropout_probability=p, dropout_state=(2**64 - 3, 9))
    assert np.array_equal(got["dropout_mask"], uniform((60, 50), -3, 9) >= np.float32(p))
    assert abs(got["dropout_mask"].mean() - (1 - p)) < 0.03
    scale = torch.nn.functional.dropout(torch.ones(999), p).max()
    want = torch.tensor(a @ b) * torch.tensor(got["dropout_mask"]) * scale + 5
    np.testing.assert_allclose(got["dst"], want, 1e-5, 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, **options: pl.functional.layer_norm(x, **options),
        lambda x, **options: pl.functional.batch_norm(x, training=True, **options),
        lambda x, **options: pl.functional.matmul(x[0], x.T, **options),
        lambda x, **options: pl.functional.matmul(x[0], x[1], **options),
        lambda x, **options: pl.functional.sparse_matmul(scipy.sparse.csr_matrix(x), x.T, **options),
        lambda x, **options: pl.functional.sparse_matmul(scipy.sparse.csr_matrix(x), x[0], **options),
    ],
    ids=["norm", "norm with statistics", "vector by matrix", "two vectors", "sparse by matrix", "sparse by vector"],
)
def test_a_function_returns_the_dropout_mask_last_and_in_the_dims_of_its_result(call):
    x = np.random.default_rng(0).normal(size=(6, 8))
    y, *_, mask = call(x, engine=CPU, attr=MASKED, dropout_probability=0.5, dropout_state=(1, 2))
    assert mask.dtype == np.uint8 and np.array_equal(mask, y != 0)


def test_one_primitive_with_dropout_serves_every_size_seed_and_probability(opencl):
    op = pl.EltwiseForward(D((pl.Dim("n"), 5)), algorithm="abs")
    primitive = pl.Primitive(pl.PrimitiveDesc(opencl, op, MASKED))
    for rows, seed, p in (7, 1, 0.5), (40, 2**40, 0.75):
        src = pl.Memory.from_numpy(np.ones((rows, 5)), opencl)
        mask = pl.Memory(D((rows, 5), "u8"), opencl)
        numbers = {"dropout_probability": p, "dropout_state": (seed, 3)}
        primitive.execute(pl.Stream(opencl), src=src, dst=src, dropout_mask=mask, **numbers)
        assert np.array_equal(mask.to_numpy(), uniform((rows, 5), seed, 3) >= p)
        assert np.array_equal(src.to_numpy(), mask.to_numpy() / (1 - p))


def rounded(values, dtype, engine=CPU):
    op = pl.Reorder(D(values.shape), D(values.shape, dtype))
    return execute(engine, op, STOCHASTIC, src=values, rounding_state=(7, 0))["dst"]


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f8_e4m3", "f8_e5m2", "f4_e2m1", "s8", "u4"])
def test_stochastic_rounding_picks_a_neighbour_and_keeps_the_mean(dtype):
    """The oracle is the list of all the type's values, from its bit patterns."""
    kind = DTYPES[dtype]
    with np.errstate(invalid="ignore"):
        every = np.arange(2**kind.bits).astype(f"u{kind.size}").view(kind.numpy).astype("f8")
    every = np.unique(every[np.isfinite(every)])
    rng = np.random.default_rng(0)
    places = np.r_[0, np.searchsorted(every, 0), len(every) - 2, rng.integers(len(every) - 1, size=20)]
    low, high = every[places], every[places + 1]
    exact = (low + (high - low) * rng.uniform(0.05, 0.95, len(places))).astype("f4")
    got = rounded(np.tile(exact, (4000, 1)), dtype).astype("f8")
    assert ((got == low) | (got == high)).all()
    assert (abs(got.mean(0) - exact) < 0.04 * (high - low)).all()
    assert np.array_equal(rounded(every.astype("f4"), dtype).astype("f8"), every)


def test_stochastic_rounding_keeps_the_mean_under_dynamic_scales():
    """By the rule of mx, a largest magnitude of 20 gives the scale 4. A block of zeros stays one."""
    values = np.tile(np.float32([20, 5.2, -0.3, 13, 0, 0, 0, 0]), (4000, 4))
    values[0] = 0
    attr = pl.Attr(scales={"dst": pl.Quant(3, groups=(1, 32), dynamic="mx")}, rounding="stochastic")
    got = execute(CPU, pl.Reorder(D(values.shape), D(values.shape, "f4_e2m1")), attr, src=values, rounding_state=(1, 2))
    assert (got["dst_scales"][1:].astype("f8") == 4).all() and not got["dst"][0].astype("f8").any()
    np.testing.assert_allclose(4 * got["dst"][1:].astype("f8").mean(0), values[1], atol=0.25)


def test_stochastic_rounding_converts_special_values_as_usual(engine):
    values = np.float32([np.nan, np.inf, -np.inf, -0.0, 0.0, 1e9, 65504])
    with np.errstate(over="ignore"):
        want = values.astype("f2")
    got = rounded(values, "f16", engine)
    assert np.isnan(got[0]) and got[1:].tobytes() == want[1:].tobytes()


@pytest.mark.parametrize(
    "line",
    [
        "--matmul --attr-dropout=0.25:12:any:5:true --attr-post-ops=ge:s32:common 30x16:16x37",
        "--softmax --attr-dropout=0.5:1:undef 5x40",
        "--ip --dt=bf16 --attr-dropout=0.1:2 --attr-rounding-mode=dst:stochastic:3 --attr-post-ops=sum mb9ic8oc20",
        "--reorder --ddt=f8_e4m3,u4 --dtag=ba --attr-rounding-mode=dst:stochastic 30x40",
        "--random --state-dt=s64 --distribution=normal --advance=true 3x37",
    ],
)
def test_the_kernels_agree_with_the_reference(opencl, line):
    assert {result.status for result in run_cases(list(expand(line.split())), opencl)} == {"PASSED"}


def test_a_function_takes_dropout():
    attr = pl.Attr(dropout=pl.FusedDropout())
    got = pl.functional.eltwise(np.ones(9), "abs", attr=attr, engine=CPU, dropout_probability=0.5, dropout_state=(1, 2))
    assert np.array_equal(got, 2 * (uniform((9,), 1, 2) >= 0.5))


def test_dropout_in_a_graph_fuses_and_has_a_gradient(engine):
    g = graph.Graph()
    x = g.input("x", (pl.Dim("n"), 8))
    y = graph.dropout(x @ np.eye(8), g.input("rate", ()), g.input("state", (2,), "s64"))
    g.output("y", y)
    g.output("dx", graph.gradients(y, [x], x)[0])
    program = g.compile(engine)
    got = program.run({"x": np.full((9, 8), 3.0), "rate": np.float32(0.75), "state": np.array([2**50, -1])})
    want = 12 * (uniform((9, 8), 2**50, -1) >= 0.75)
    assert np.array_equal(got["y"], want) and np.array_equal(got["dx"], want)
    assert "Matmul+PostFormula" in str(program)


def test_a_graph_with_its_own_seed_draws_a_new_mask_in_each_run():
    g = graph.Graph()
    g.output("y", graph.dropout(g.input("x", (64,)), 0.5))
    program = g.compile(CPU)
    first, second = (program.run({"x": np.ones(64)})["y"] for _ in range(2))
    assert set(first) == set(second) == {0, 2} and not np.array_equal(first, second)


def test_sums_keep_their_precision_in_every_accumulation_mode():
    ones = np.ones((1, 3001), "f2")  # a sum in f16 would stop at 2048
    for mode in "strict", "relaxed", "any", "f32", "f16":
        assert pl.functional.matmul(ones, ones.T, dst=D((1, 1)), attr=pl.Attr(accumulation=mode), engine=CPU) == 3001


def test_the_attributes_are_stored_only_if_they_are_set():
    attr = pl.Attr(dropout=pl.FusedDropout(True), rounding="stochastic", accumulation="f16")
    assert decode(encode(attr)) == attr == pickle.loads(pickle.dumps(attr))
    assert not {"dropout", "rounding", "accumulation"} & encode(pl.Attr())["Attr"].keys()
    assert encode(pl.Random(STATE, D((4,))))["Random"].keys() == {"state", "dst", "next_state", "sequence"}
    op = pl.Matmul(D((4, 4)), D((4, 4)), dst=D((4, 4), "bf16"))
    assert problem_key(op, pl.Attr()).endswith(" Attr{}")
    [case] = expand(pl.PrimitiveDesc(CPU, op, attr).bench_args())
    assert case.attr == attr


ABS = pl.EltwiseForward(D((4,)), algorithm="abs")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pl.Attr(dropout=0.5), "^dropout .*Dropout"),
        (lambda: pl.Attr(rounding="up"), "rounding is 'up'"),
        (lambda: pl.Attr([pl.PostSum()] * 32, dropout=pl.FusedDropout()), "limit"),
        (lambda: pl.dispatch(CPU, ABS, STOCHASTIC), "at most 16 bits"),
        (lambda: pl.dispatch(CPU, ABS.backward("data"), MASKED), "attr has dropout"),
        (lambda: pl.dispatch(CPU, ABS, pl.Attr(accumulation="s32")), "needs integers"),
        (lambda: execute(CPU, ABS, MASKED, dropout_probability=1.5), "from 0 to 1"),
        (lambda: execute(CPU, ABS, MASKED, dropout_state=(1,)), "a seed and an offset"),
        (lambda: graph.dropout(graph.Graph().input("x", (4,)), -0.1), "rate is -0.1"),
        (lambda: pl.Random(STATE, D((4,)), bits=25), "bits is 25"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        mistake()
