"""Cross-entropy: the reference against PyTorch, and the kernels against the reference."""

import numpy as np
import pytest
import torch

import primlib as pl
from tests.support import check, run

D = pl.MemoryDesc
CPU = pl.Engine("cpu")


def both_directions(src, has_weights=True, label_type="s64", **parameters):
    labels = D((src.dims[0], 1, *src.dims[2:]), label_type)
    op = pl.CrossEntropyForward(src, labels, D([src.dims[1]], src.dtype) if has_weights else None, **parameters)
    return op, op.backward("data")


def inputs(op):
    """The second sample is ignored."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=desc.dims) for name, desc in op.descs.items() if name in ("src", "diff_dst")}
    arrays["labels"] = rng.integers(op.src.dims[1], size=op.labels.dims)
    arrays["labels"].flat[1:2] = op.ignore_index
    if op.weights:
        arrays["weights"] = rng.uniform(0.5, 2, op.weights.dims)
    return arrays


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("label_smoothing", [0, 0.25])
@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize(("dims", "ignore_index"), [((6, 5), -100), ((3, 4, 5), 2), ((0, 3), -100)])
def test_the_reference_agrees_with_pytorch(dims, ignore_index, has_weights, label_smoothing, reduction):
    parameters = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "reduction": reduction}
    forward, backward = both_directions(D(dims, "f64"), has_weights, **parameters)
    arrays = inputs(backward)
    theirs = {name: torch.tensor(array) for name, array in arrays.items()}
    src = theirs["src"].requires_grad_()
    loss = torch.nn.functional.cross_entropy(src, theirs["labels"][:, 0], theirs.get("weights"), **parameters)
    loss.backward(theirs["diff_dst"].reshape(loss.shape))

    np.testing.assert_allclose(run(pl.PrimitiveDesc(CPU, backward), **arrays)["diff_src"], src.grad, 1e-12, 1e-14)
    del arrays["diff_dst"]
    got = run(pl.PrimitiveDesc(CPU, forward), **arrays)["dst"]
    np.testing.assert_allclose(got.reshape(loss.shape), loss.detach(), 1e-12)


def test_the_kernels_merge_the_parts_of_a_long_row(cpu_family):
    op, _ = both_directions(D((1, 70001)), label_smoothing=0.25, reduction="none")
    check(pl.PrimitiveDesc(cpu_family, op), rtol=1e-5, **inputs(op))


def test_the_kernels_take_blocks_of_bf16(opencl):
    for op in both_directions(D((3, 19, 5), "bf16", "aBc8b"), False, "s32", label_smoothing=0.25):
        check(pl.PrimitiveDesc(opencl, op), rtol=2**-7, atol=1e-8, **inputs(op))


def test_a_label_that_is_no_class_gives_nan_and_touches_nothing(engine):
    forward, backward = both_directions(D((6, 2)), reduction="none")
    arrays = {"labels": np.array([0, -100, 2, -1, 2**32, -(2**63)])[:, None], "weights": [2, 1]}
    arrays["src"] = np.array([[0, -np.inf]] + [[1, 1]] * 5)
    np.testing.assert_equal(run(pl.PrimitiveDesc(engine, forward), **arrays)["dst"].ravel(), [0, 0] + [np.nan] * 4)
    got = run(pl.PrimitiveDesc(engine, backward), diff_dst=np.ones((6, 1)), **arrays)["diff_src"]
    assert not got[:2].any() and np.isnan(got[2:]).all()


def test_all_batches_share_their_sources(cpu_family):
    for op in both_directions(D((pl.Dim("batch"), 37)), has_weights=False):
        sources = set()
        for batch in 21, 23:
            pd = pl.PrimitiveDesc(cpu_family, op.at({"batch": batch}))
            check(pd, rtol=1e-5, atol=1e-8, **inputs(pd.op))
            sources.add(tuple(pd.sources))
        assert len(sources) == 1


@pytest.mark.parametrize(
    ("descs", "parameters", "message"),
    [
        ((D((2, 3)), D((2, 1))), {}, "labels is f32; it must be s32 or s64"),
        ((D((2, 3)), D((2,), "s32")), {}, r"labels has dims \(2,\); the other arguments need \(2, 1\)"),
        ((D((2, 3)), D((2, 1), "s32"), D((2,))), {}, "weights has dims"),
        ((D((2, 3)), D((2, 1), "s32")), {"label_smoothing": 2}, "label_smoothing is 2; it must be from 0 to 1"),
    ],
)
def test_a_wrong_problem_is_refused(descs, parameters, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.CrossEntropyForward(*descs, **parameters)


@pytest.mark.parametrize(("reduction", "expected"), [("none", [np.log(4), 0]), ("mean", [np.log(4)])])
def test_the_function_takes_labels_without_the_axis_of_the_classes(reduction, expected):
    got = pl.functional.cross_entropy(np.ones((2, 4)), [3, -100], reduction=reduction, engine=CPU)
    np.testing.assert_allclose(got, np.float32(expected), 1e-6, strict=True)
