import re

import numpy as np
import pytest
from scipy.signal import correlate

from primlib.cl.ops.conv.winograd.transform import statements
from primlib.cl.packings.winograd_matrices import MAGNITUDES, matrices


@pytest.mark.parametrize("size", MAGNITUDES)
def test_they_correlate(size):
    rng, own = np.random.default_rng(size), matrices(size)
    inputs, taps = rng.standard_normal(size + 2), rng.standard_normal(3)
    got = own.outputs @ ((own.weights @ taps) * (own.inputs @ inputs))
    np.testing.assert_allclose(got, correlate(inputs, taps, "valid"), atol=1e-12)


@pytest.mark.parametrize("size", MAGNITUDES)
def test_the_transforms_of_data_are_exact_in_f32(size):
    for matrix in (matrices(size).inputs, matrices(size).outputs):
        np.testing.assert_array_equal(matrix.astype("f4"), matrix)


def evaluate(lines, x):
    """Run the C as Python."""
    names = {"x": x, "y": {}, "fma": lambda a, b, c: a * b + c}
    for line in lines:
        line = re.sub(r"0x[\d.a-f]+p[-+]\d+(?=f)", lambda match: repr(float.fromhex(match[0])), line)
        exec(re.sub(r", (?=\w+ =)", "; ", re.sub(r"const real |\(real\)|(?<=\d)f\b", "", line)), names)
    return [value for _, value in sorted(names["y"].items())]


@pytest.mark.parametrize("size", MAGNITUDES)
def test_the_statements_multiply_by_the_matrix(size):
    own = matrices(size)
    for matrix in (own.inputs, own.weights, own.outputs, own.weights.T, own.outputs.T):
        got = evaluate(statements(matrix, "real"), np.eye(matrix.shape[1]))
        np.testing.assert_allclose(got, matrix, rtol=2e-7)


def test_opposite_points_share_their_arithmetic():
    assert "".join(statements(matrices(4).inputs, "real")).count("fma") == 12  # for 22 entries that are not 0
