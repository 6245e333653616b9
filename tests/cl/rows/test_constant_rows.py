"""A norm of equal values is 0, however their sum rounds, and nearly equal values keep their differences."""

import numpy as np
import pytest

from primlib import functional as F

VALUES = np.float32([0.1, 0.7, 3.3, 12.3, 1234.567, -9.87e8])
OPTIONS = {"epsilon": 1e-12, "training": True}  # BERT's epsilon


def layer_norm(rows, engine):
    return F.layer_norm(rows, engine=engine, **OPTIONS)


def batch_norm_with_channels_last(rows, engine):
    y, mean, variance = F.batch_norm(rows.T.copy(), engine=engine, **OPTIONS)
    return y.T, mean, variance


def group_norm(rows, engine):
    y, mean, variance = F.group_norm(rows.reshape(1, 3 * len(rows), -1), len(rows), engine=engine, **OPTIONS)
    return y.reshape(rows.shape), mean.ravel(), variance.ravel()


@pytest.mark.parametrize(
    ("norm", "length"), [(layer_norm, 768), (group_norm, 771), (batch_norm_with_channels_last, 150_003)]
)
def test_equal_and_nearly_equal_values(engine, norm, length):
    rows = np.repeat(VALUES[:, None], length, 1)
    y, mean, variance = norm(rows, engine)
    assert not y.any()
    np.testing.assert_array_equal(mean, VALUES)
    assert (variance <= 1e-4 * np.spacing(VALUES) ** 2).all()

    rows[:, ::3] += 3 * np.spacing(VALUES)[:, None]  # the mean is then one ulp from VALUES, and exact
    _, mean, variance = norm(rows, engine)
    np.testing.assert_array_equal(mean, VALUES + np.spacing(VALUES))
    np.testing.assert_allclose(variance, rows.astype("f8").var(1), rtol=1e-3)


def test_the_correction_keeps_an_infinite_mean(engine):
    rows = np.ones((6, 768), "f4")
    rows[0, 5] = np.inf
    _, mean, _ = layer_norm(rows, engine)
    assert mean.tolist() == [np.inf, 1, 1, 1, 1, 1]
