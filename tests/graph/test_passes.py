"""Folding and fusion: what they leave of a graph, and that it computes the same."""

import functools
import operator
import sys

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from primlib.graph import ir as nodes
from primlib.graph.passes import fusion
from primlib.graph.passes.rewriter import Rewriter
from tests.graph.programs import CPU, compute, interpret, operations

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 3, 4, 4)).astype("f4"), RNG.normal(size=(3, 3, 3, 3))
STATISTICS = RNG.uniform(0.5, 2, (4, 3))
HOISTED = ["ConvForward+PostFormula", "Reduction"]


def conv(x):
    return graph.conv(x, W, padding=1)


def training_norm(x):
    found = graph.apply(pl.BatchNormForward(x.desc, training=True), src=x)
    x.graph.output("mean", found["mean"] * 2)
    return found["dst"]


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: graph.where(x > 0, graph.exp(-x) * x, x / 2), ["Map"]),
        (lambda x: (y := graph.sin(x)) * graph.cos(y) + y, ["Map"]),
        (lambda x: (graph.exp(x).sum(), x + 1)[1], ["Map"]),
        (lambda x: x * graph.exp(x.graph.constant(X) @ X.swapaxes(2, 3)).T.T, ["Map"]),
        (lambda x: x.T[1:].T.reshape((6, 4, 3)) + 1, ["Map"]),
        (lambda x: x * graph.exp(x[:1]), ["Map", "Map"]),
        (lambda x: graph.relu(conv(x) * x + 1), ["ConvForward+PostFormula"]),
        (lambda x: graph.relu(conv(x).transpose([0, 3, 1, 2]) - X.swapaxes(1, 2)).sum(), HOISTED),
        (lambda x: graph.exp(conv(x).T.reshape((4, 4, 3, 2, 1))).sum(), HOISTED),
        (lambda x: graph.conv(graph.pad(x, [0, 0, (0, 1), (2, 1)]), W, padding=1), ["ConvForward"]),
        (lambda x: graph.conv(graph.pad(x, [0, 0, 1, 1], 1.0), W), ["Pad", "ConvForward"]),
        (lambda x: x + graph.outer(x.graph.constant(X), np.ones(1000)).sum(-1), ["Map"]),
        (lambda x: conv(x) + conv(x), ["ConvForward", "ConvForward+PostFormula"]),
        (lambda x: conv(x) * x.sum(1, keepdims=True), ["Reduction", "ConvForward+PostFormula"]),
        (lambda x: graph.softmax(y := conv(x)) + y, ["ConvForward", "SoftmaxForward+PostFormula"]),
        (lambda x: graph.batch_norm(conv(x), *STATISTICS), ["ConvForward"]),
        (lambda x: graph.relu(graph.batch_norm(conv(x), *STATISTICS) + x), ["ConvForward+PostFormula"]),
        (lambda x: graph.batch_norm(y := conv(x), *STATISTICS) * y, ["ConvForward+PostFormula"]),
        (lambda x: graph.relu(graph.batch_norm(x, *STATISTICS[:2])), ["Map"]),
        (lambda x: graph.relu(training_norm(x) + x), ["BatchNormForward+PostFormula", "Map"]),
        (lambda x: training_norm(x) + conv(x), ["BatchNormForward", "Map", "ConvForward+PostFormula"]),
        (lambda x: training_norm(x) + x.sum(1, keepdims=True), ["BatchNormForward", "Map", "Reduction", "Map"]),
        (lambda x: graph.relu((y := x.astype("f16")) @ y), ["Map", "Matmul+PostFormula"]),
    ],
)
def test_steps(function, expected):
    g = graph.Graph()
    g.output("y", function(g.input("x", X.shape)))
    program, (want, _) = g.compile(CPU), interpret(g, {"x": X})
    assert operations(program) == expected
    for name, got in program.run({"x": X}).items():
        np.testing.assert_allclose(got, want[name], 1e-5, 1e-5)


@pytest.mark.parametrize(
    "function, x, want",
    [
        (lambda x: x.astype("f16").astype("f32"), np.float32([2049, 1e5]), [2048, np.inf]),
        (lambda x: x.astype("bf16") - x, np.float32([257]), [-1]),
        (lambda x: x.astype("s8") * 2.0, np.float32([0.5, 1.5, 300]), [0, 4, 254]),
        (lambda x: x + 200 - 100, np.uint8([100]), [155]),
        (lambda x: x + 2048 - 2048, np.float16([1]), [0]),
        (lambda x: x.astype("f32").astype("f64") - 1, np.float64([1 + 2**-30]), [0]),
        (lambda x: (x @ x) - 2048, np.float16([[1, 2048], [1, 0]]), [[0, 0], [-2047, 0]]),
    ],
)
def test_fusion_keeps_the_rounding_of_narrow_types(function, x, want):
    np.testing.assert_array_equal(compute(function, x), want)


def test_a_chain_longer_than_the_recursion_limit():
    g, length = graph.Graph(), sys.getrecursionlimit() + 100
    x = y = g.input("x", (2,))
    for _ in range(length):
        y = y + x
    g.output("y", y)
    g.output("dx", graph.gradients(y.sum(), [x])[0])
    program = g.compile(CPU)
    assert {name: list(got) for name, got in program.run({"x": [1, 2]}).items()} == {
        "y": [length + 1, 2 * length + 2],
        "dx": [length + 1] * 2,
    }
    assert len(operations(program)) < length / 30 and program.arena_size <= 256


def test_a_formula_deeper_than_the_recursion_limit_before_a_softmax():
    def attention(x):
        scores = graph.elementwise(lambda s: functools.reduce(operator.mul, [1] * sys.getrecursionlimit(), s), x @ x.T)
        return graph.softmax(scores) @ x

    np.testing.assert_array_equal(compute(attention, np.ones((2, 3), "f4")), 1)


def test_a_kernel_takes_a_limited_number_of_inputs():
    g = graph.Graph()
    g.output("y", sum(g.input(str(i), (2,)) for i in range(40)))
    program = g.compile(CPU)
    assert max(line.count("src_") for line in str(program).splitlines()) == fusion.MAX_INPUTS
    assert list(program.run({str(i): [i, 1] for i in range(40)})["y"]) == [780, 40]


def test_the_limit_on_operations(monkeypatch):
    monkeypatch.setattr(nodes, "MAX_NODES", 2)
    x = graph.Graph().input("x", (2,))
    with pytest.raises(pl.InvalidArgument, match="has 2 operations; that is the limit"):
        x + 1 + 1 + 1


def test_layouts_pass_between_convolutions(cpu_family):
    g, weights = graph.Graph(), RNG.integers(-1, 2, (16, 16, 1, 1)).astype("f4")
    x = graph.relu(graph.conv(g.input("x", (1, 16, 4, 4)), weights))
    g.output("y", graph.conv(graph.pool(x, "max", 2, strides=2), weights))
    program, arrays = g.compile(cpu_family), {"x": RNG.integers(-3, 4, x.dims).astype("f4")}
    assert operations(program) == ["Reorder", "ConvForward+PostFormula", "PoolForward", "ConvForward", "Reorder"]
    np.testing.assert_array_equal(program.run(arrays)["y"], next(interpret(g, arrays))["y"])


def two_steps():
    g = graph.Graph()
    with g.scope("first"):
        y = graph.exp(g.input("x", (2,)))
    g.output("y", y + 1)
    return g


def test_a_rewrite_takes_the_place_and_the_scope_of_the_old_node():
    g = two_steps()
    x, old = g.inputs["x"], g.nodes[0]
    with Rewriter(g) as rewriter, rewriter.replacing(old):
        rewriter.redefine(old.result, x * x - x)
    assert [node.scope for node in g.nodes] == ["first", "first", ""]
    assert g.compile(CPU).run({"x": [2, 3]})["y"].tolist() == [3, 7]


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda g: g.inputs["x"].sum(), "it needs the same dims and type"),
        (lambda g: g.inputs["x"], "it must be a result of this replacement"),
        (lambda g: g.inputs["x"] + np.ones(3), "each must be equal or 1"),
        (lambda g: -g.outputs["y"], "reading a value that is not yet computed"),
    ],
)
def test_a_faulty_rewrite_is_refused(build, message):
    g = two_steps()
    old = g.nodes[0]
    with pytest.raises(pl.InvalidArgument, match=message), Rewriter(g) as rewriter, rewriter.replacing(old):
        rewriter.redefine(old.result, build(g))
