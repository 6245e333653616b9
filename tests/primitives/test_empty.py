"""Dims of 0, for every op and direction: an empty output is no work, and an empty sum still writes its output."""

import numpy as np
import pytest

import primlib as pl
from primlib.cl.calls import kernel_calls
from tests.primitives.catalog import D, forward_ops, with_gradients
from tests.support import run, small_integers

CPU = pl.Engine("cpu")
SHAPES = [(0, 4, 3, 5), (2, 0, 3, 5), (2, 4, 0, 5), (2, 4, 3, 0), (0, 0, 0, 0)]
X, FILTERS = D((2, 4, 2)), D((4, 4, 3))
VANISHING = [  # an image on one side only
    pl.ConvForward(X, FILTERS, D((4,)), D((2, 4, 0))),
    pl.DeconvForward(D((2, 4, 0)), FILTERS, D((4,))),
    pl.DeconvForward(X, FILTERS, D((4,)), D((2, 4, 0)), padding=2),
    pl.PoolForward(X, D((2, 4, 0)), algorithm="max", kernel=3, training=True),
    pl.PoolForward(X, D((2, 4, 0)), algorithm="avg_exclude_padding", kernel=3),
    pl.ResamplingForward(X, D((2, 4, 0)), algorithm="nearest"),
    pl.ResamplingForward(X, D((2, 4, 0)), algorithm="linear"),
    pl.Gather(X, D((1, 0, 1), "s32"), axis=1),
    pl.Pad(X, padding=[0, 0, -1]),
]


def is_empty(op):
    """A recurrent layer's sample takes only two of the image's sizes."""
    return any(not desc.size for desc in op.descs.values())


PROBLEMS = {str(dims): list(with_gradients(filter(is_empty, forward_ops(dims)))) for dims in SHAPES}
PROBLEMS["one side"] = list(with_gradients(VANISHING))
SAMPLE = [VANISHING[1], *(VANISHING[number].backward("data") for number in (0, 3, 6))]


def weights_of_mask(op, arrays):
    """An attention's weights, if its queries and keys have no depth: every score is then the mask's."""
    scores = np.exp(arrays["mask"]) * np.tri(*op.mask.dims[-2:])
    return scores / scores.sum(-1, keepdims=True)


def expected(op, name, arrays):
    """An output that has elements, of a problem that has an empty tensor."""
    if name == "next_state":
        return arrays["state"] + [0, 1]
    if isinstance(op, pl.CrossEntropyForward):  # the mean of no losses, as in PyTorch
        return np.nan
    if isinstance(op, pl.GroupedMatmul):  # each row has the bias of its group
        starts = arrays["sizes"][:-1].clip(0).cumsum()
        return arrays["bias"][np.searchsorted(starts, np.arange(op.dst.dims[0]), side="right")]
    if name == "dst" and "bias" in arrays:
        return arrays["bias"].reshape(-1, 1) if isinstance(op, pl.DeconvForward) else arrays["bias"]
    if name in ("next_key_cache", "next_value_cache"):  # after no new tokens
        return arrays[name.removeprefix("next_")]
    if op.family == "rnn":  # after no steps, the states are as they came in
        other = name.replace("dst", "src") if isinstance(op, pl.RnnForward) else name.replace("src", "dst")
        return arrays.get(other, 0)
    if name == "diff_bias":
        return np.einsum(arrays["diff_dst"], range(op.diff_dst.ndim), [1])
    if isinstance(op, pl.Attention):
        return weights_of_mask(op, arrays) @ arrays["value"]
    if name == "diff_value" and op.diff_dst.size:
        return weights_of_mask(op, arrays).swapaxes(-1, -2) @ arrays["diff_dst"]
    return arrays["src_1"] if isinstance(op, pl.Concat) else op.parameters.get("value", 0)


def check(pd):
    arrays = small_integers(pd)
    for name, got in run(pd, **arrays).items():
        want = np.broadcast_to(expected(pd.op, name, arrays), got.shape) if got.size else got
        np.testing.assert_allclose(got, want, 1e-6, 1e-6, err_msg=f"{name} of {pd}")


@pytest.mark.parametrize("ops", PROBLEMS.values(), ids=PROBLEMS)
def test_the_reference(ops):
    for op in ops:
        check(pl.PrimitiveDesc(CPU, op))


@pytest.mark.parametrize("ops", PROBLEMS.values(), ids=PROBLEMS)
def test_every_implementation_plans_or_declines(opencl, ops):
    """A plan has kernels if an output has elements. One that has none runs here, since that costs no compile."""
    for op in ops:
        pl.PrimitiveDesc(opencl, op)
        for entry in pl.dispatch(opencl, op).entries:
            if entry.status != "declined":
                pd = pl.PrimitiveDesc(opencl, op, impl=entry.name)
                if not list(kernel_calls(pd.chosen_plan, opencl.backend.device)):
                    assert not any(pd.descs[output.name].size for output in op.outputs), pd
                    check(pd)


@pytest.mark.parametrize("ops", PROBLEMS.values(), ids=PROBLEMS)
def test_a_fixed_dim_of_0_may_stand_beside_a_varying_one(cpu_family, ops):
    for op in ops:
        varying = {name: [dim for dim, size in enumerate(desc.dims) if size == 5] for name, desc in op.descs.items()}
        pd = pl.PrimitiveDesc(cpu_family, op.with_varying(varying))
        if not list(kernel_calls(pd.chosen_plan, cpu_family.backend.device)):
            assert not any(pd.descs[output.name].size for output in op.outputs), pd


@pytest.mark.parametrize("op", SAMPLE, ids=lambda op: type(op).__name__)
def test_kernels_write_empty_sums(cpu_family, op):
    """Those that test_pitfalls.py and the tests of each core leave out."""
    check(pl.PrimitiveDesc(cpu_family, op))


@pytest.mark.parametrize("dims", SHAPES, ids=str)
def test_only_empty_weights_and_empty_groups_are_refused(dims):
    kinds = {type(op).__name__ for op in forward_ops()} - {type(op).__name__ for op in forward_ops(dims)}
    with_filters = {"ConvForward", "ConvDepthwise", "DeconvForward"}
    on_channels = set() if dims[1] else {*with_filters, "GroupNormForward", "GroupedMatmul"}
    assert kinds == on_channels | ({"InnerProductForward"} if 0 in dims[1:] else set())


def test_the_other_dims_of_an_empty_tensor_cost_nothing():
    assert pl.functional.pad(np.ones((0, 2**40), "f4"), [0, 1], engine=CPU).shape == (0, 2**40 + 2)
