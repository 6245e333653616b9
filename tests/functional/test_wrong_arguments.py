"""Whatever a function is given, it refuses it in so many words, or gives a result."""

import inspect
import random

import numpy as np
import pytest
import scipy.sparse

import primlib as pl
from primlib import functional
from tests.primitives.catalog import WRONG, assert_explains

CPU = pl.Engine("cpu")


def values(*dims):
    return np.random.default_rng(dims).integers(1, 5, dims).astype("f4")


X, C = values(2, 4, 3, 5), values(4)
WINDOW = {"strides": (1, 2), "padding": 1, "dilation": 1}
SLIDING = {"x": X, "w": values(6, 2, 3, 3), "bias": values(6), "groups": 2, "algorithm": "direct", **WINDOW}
CALLS = {
    "attention": {"query": X, "key": X, "value": X, "mask": values(3, 3), "scale": 0.5, "causal": True},
    "batch_norm": {"x": X, "scale": C, "shift": C, "mean": C, "variance": C, "relu": True, "src_1": X},
    "binary": {"a": X, "b": values(5), "algorithm": "select", "condition": X > 2},
    "concat": {"tensors": [X, X], "axis": 1},
    "conv": SLIDING | {"semiring": "min_plus", "training": False},
    "cross_entropy": {"logits": values(2, 4), "labels": [3, 0], "weights": C, "axis": 1, "label_smoothing": 0.5},
    "cumsum": {"x": X, "axis": 1, "exclusive": True, "reverse": False},
    "deconv": SLIDING,
    "eltwise": {"x": X, "algorithm": "clip", "alpha": 2, "beta": 3},
    "gather": {"x": X, "indices": np.array([2, 0]), "axis": 1},
    "group_norm": {"x": X, "groups": 2, "scale": C, "epsilon": 0.5},
    "grouped_matmul": {"x": values(5, 4), "w": values(2, 4, 3), "sizes": [2, 3], "bias": values(2, 3)},
    "inner_product": {"x": X, "w": values(6, 4, 3, 5), "bias": values(6)},
    "layer_norm": {"x": X, "scale": values(5), "shift": values(5), "global_stats": False},
    "log_softmax": {"x": X, "axis": 1},
    "lrn": {"x": X, "local_size": 2, "window": (1, 0), "k": 2},
    "map": {"formula": 2, "dst": pl.MemoryDesc((2, 3))},
    "matmul": {"a": X, "b": values(5, 2), "bias": values(2)},
    "pad": {"x": X, "padding": 1, "interior": 0, "flip": [1], "value": 3},
    "pool": {"x": X, "algorithm": "max", "kernel": (2, 3), **WINDOW},
    "prelu": {"x": X, "weights": C},
    "random": {"dims": (2, 3), "seed": 1, "step": 2, "sequence": 3},
    "reduce": {"x": X, "algorithm": "norm_lp_sum", "axes": (0, 2), "p": 3},
    "reorder": {"x": X, "dst": pl.MemoryDesc(X.shape, "f16")},
    "resampling": {"x": X, "size": (4, 2), "algorithm": "linear"},
    "rms_norm": {"x": X, "scale": values(5)},
    "scatter": {"x": X, "indices": np.array([1, 0]), "updates": X, "axis": 0, "algorithm": "sum"},
    "shuffle": {"x": X, "group_size": 2, "axis": 1},
    "softmax": {"x": X, "axis": 1, "algorithm": "softmax"},
    "sparse_matmul": {"a": scipy.sparse.csr_array(values(3, 4)), "b": values(4, 2)},
    "sum": {"tensors": [X, X], "scales": (2, 3)},
}
SAMPLE = 20  # wrong values for each argument
TENSORS = ["src", "weights", "bias", "dst", "query", "key", "value", "mask", "scale", "shift", "mean", "variance"]


def call(name, **changes):
    return getattr(functional, name)(**{"engine": CPU} | CALLS[name] | changes)


@pytest.mark.parametrize("name", functional.__all__)
def test_wrong_arguments(name, monkeypatch):
    """Tensors go by their names in the descriptor, and one that does not fit may be blamed on another."""
    monkeypatch.setenv("PRIMLIB_ENGINE", "cpu")
    rng, arguments = random.Random(name), [*CALLS[name], "engine", "attr", "dst"]
    for argument in arguments:
        for value in rng.sample(WRONG, SAMPLE):
            try:
                assert isinstance(call(name, **{argument: value}), np.ndarray)
            except (pl.InvalidArgument, pl.Unimplemented) as error:
                assert_explains(error, argument, value, [*arguments, *TENSORS])
            except pl.OutOfMemory:
                assert value == 2**40


@pytest.mark.parametrize("name", functional.__all__)
def test_an_unknown_keyword_gets_the_known_ones(name):
    own = inspect.signature(getattr(functional, name)).parameters
    for keyword in {"stride", "Axis", "src", "weights", "srcs", "state"} - set(own):
        with pytest.raises(pl.InvalidArgument, match=f"{keyword} is 2, but there is no such keyword; .* engine, attr"):
            call(name, **{keyword: 2})


def test_a_keyword_that_the_function_sets():
    with pytest.raises(pl.InvalidArgument, match="algorithm is 'softmax'; this function sets it to 'log_softmax'"):
        call("log_softmax", algorithm="softmax")


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


SPELLINGS = {
    "fortran": np.asfortranarray,
    "gaps": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "read-only": read_only,
    "unaligned": unaligned,
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("name", functional.__all__)
def test_the_spelling_of_an_argument_does_not_change_the_result(name):
    def spelled(value, spell):
        if isinstance(value, np.ndarray):
            return spell(value)
        if isinstance(value, list):
            return tuple(spelled(item, spell) for item in value)
        return np.array(value)[()] if isinstance(value, (int, float, tuple)) else value

    want = call(name)
    for spelling, spell in SPELLINGS.items():
        got = call(name, **{argument: spelled(value, spell) for argument, value in CALLS[name].items()})
        np.testing.assert_array_equal(got, want, spelling, strict=True)
