"""The operations that training needs and their gradients, on the reference engine against PyTorch."""

import re

import numpy as np
import pytest
import torch

import primlib as pl
from primlib import graph

F = torch.nn.functional


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def check_against_pytorch(ours, theirs, arrays, by_hand=None):
    """Compare a function of f64 arrays and its gradients. `by_hand(dy, y, *xs)` must give the gradients too."""
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    [weights] = normal(expected.shape)
    expected.backward(torch.tensor(weights))

    g = graph.Graph()
    xs = [g.input(f"x{number}", array.shape, "f64") for number, array in enumerate(arrays)]
    y, dy = ours(*xs), g.constant(weights, "f64")
    results = [y, *graph.gradients(y, xs, dy), *(by_hand(dy, y, *xs) if by_hand else ())]
    for number, result in enumerate(results):
        g.output(f"y{number}", result)
    got = g.compile(pl.Engine("cpu")).run(dict(zip(g.inputs, arrays)))
    wanted = [expected.detach(), *[tensor.grad for tensor in tensors] * (2 if by_hand else 1)]
    for name, want in zip(g.outputs, wanted, strict=True):
        assert got[name].shape == want.shape
        np.testing.assert_allclose(got[name], want, 1e-9, 1e-12, err_msg=name)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_grouped_heads(causal):
    options = {"scale": 0.5, "causal": causal}
    check_against_pytorch(
        lambda *xs: graph.attention(*xs, **options),
        lambda *xs: F.scaled_dot_product_attention(*xs, scale=0.5, is_causal=causal, enable_gqa=True),
        normal((2, 4, 5, 3), (2, 2, 7, 3), (2, 2, 7, 6)),
        lambda dy, y, *xs: graph.attention_backward(dy, *xs, y, **options),
    )


def test_attention_with_dropout_and_a_learned_mask():
    kept = torch.tensor(pl.functional.random((2, 3, 5, 7), 11, 2, engine=pl.Engine("cpu")) >= 0.25)

    def options(x):
        return {"scale": 1, "dropout": 0.25, "seed": x.graph.constant([11, 2])}

    check_against_pytorch(
        lambda *xs: graph.attention(*xs, **options(xs[0])),
        lambda q, k, v, mask: ((q @ k.mT + mask).softmax(-1) * kept / 0.75) @ v,
        normal((2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 4), (3, 1, 7)),
        lambda dy, y, q, k, v, mask: graph.attention_backward(dy, q, k, v, y, mask, mask_gradient=True, **options(q)),
    )


def test_each_run_drops_other_weights_and_its_gradient_the_same_ones():
    g = graph.Graph()
    value = g.input("value", (32, 32))
    y = graph.attention(np.zeros((32, 1)), np.zeros((32, 1)), value, dropout=0.5, seed=3)
    g.output("y", y)
    g.output("diff_value", *graph.gradients(y, [value], value))
    program = g.compile(pl.Engine("cpu"))
    for step in range(2):
        got = program.run({"value": np.eye(32)})
        kept = pl.functional.random((32, 32), 3, step, engine=pl.Engine("cpu")) >= 0.5
        np.testing.assert_equal(got["y"], kept / 16)
        np.testing.assert_equal(got["diff_value"], kept.T / 16)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("dims", "labels"), [((2, 4, 3), [[0, 3, -100], [1, 1, 2]]), ((4,), 2)])
def test_cross_entropy(dims, labels, reduction):
    weights = np.arange(1.0, 5)
    options = {"reduction": reduction, "label_smoothing": 0.25}
    check_against_pytorch(
        lambda x: graph.cross_entropy(x, labels, weights, **options),
        lambda x: F.cross_entropy(x, torch.tensor(labels), torch.tensor(weights), **options),
        normal(dims),
        lambda dy, y, x: [graph.cross_entropy_backward(dy, x, labels, weights, **options)],
    )


def test_the_gradient_of_an_embedding_leaves_out_its_padding():
    indices = [[0, 2, 2], [1, 2, 4]]
    [dy] = normal((2, 3, 4))
    table = torch.zeros(5, 4, dtype=torch.float64, requires_grad=True)
    F.embedding(torch.tensor(indices), table, padding_idx=1).backward(torch.tensor(dy))
    g = graph.Graph()
    g.output("table", graph.embedding_backward(g.input("dy", dy.shape, "f64"), indices, 5, padding_index=1))
    np.testing.assert_allclose(g.compile(pl.Engine("cpu")).run({"dy": dy})["table"], table.grad)


@pytest.mark.parametrize(("algorithm", "reduce"), [("sum", "sum"), ("mul", "prod"), ("max", "amax"), ("min", "amin")])
def test_scatter(algorithm, reduce):
    """The values have zeros and ties."""
    rng = np.random.default_rng(0)
    indices = rng.integers(4, size=(9, 6))
    check_against_pytorch(
        lambda x, updates: graph.scatter(x, indices, updates, 1, algorithm),
        lambda x, updates: x.scatter_reduce(1, torch.tensor(indices), updates, reduce),
        [rng.integers(-2, 3, dims).astype("f8") for dims in ((9, 4), (9, 6))],
    )


def test_only_the_last_update_of_a_row_has_a_gradient():
    check_against_pytorch(
        lambda x, updates: graph.scatter(x, [2, 0, 2, 7], updates),
        lambda x, updates: torch.stack([updates[1], x[1], updates[2]]),
        normal((3, 2), (4, 2)),
    )


def test_a_tied_table_s_gradient_is_scattered_in_place_and_never_transposed(cpu_family):
    table, dy = normal((9, 4), (3, 9))
    g = graph.Graph()
    x = g.input("table", table.shape)
    [gradient] = graph.gradients(graph.gather(x, [7, 2, 7]) @ x.T, [x], g.input("dy", dy.shape))
    g.output("halved", gradient / 2)
    program = g.compile(cpu_family)
    expected = dy.T @ table[[7, 2, 7]]
    np.add.at(expected, [7, 2, 7], dy @ table)
    np.testing.assert_allclose(program.run({"table": table, "dy": dy})["halved"], expected / 2, 1e-5, 1e-5)
    assert re.search(r"^(t\d+) 9x4:f32:ab = Scatter\(.*src=\1,", str(program), re.MULTILINE), program
    assert "Reorder" not in str(program) and "GatherBackward" not in str(program)
