import numpy as np
import pytest
import torch

from primlib.dtypes import DTYPES, convert


@pytest.mark.parametrize(("dtype", "peer"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_floats_round_as_pytorchs_do(dtype, peer):
    bits = np.arange(0, 2**32, 2**12, dtype=np.uint32)  # every value of both types, and every tie between two
    values = np.concatenate([bits, bits + 1, bits - 1]).view(np.float32)
    want = torch.from_numpy(values).to(peer).float().numpy()
    np.testing.assert_array_equal(convert(values, dtype).astype(np.float32), want)
    assert (DTYPES[dtype].lowest, DTYPES[dtype].highest) == (torch.finfo(peer).min, torch.finfo(peer).max)


@pytest.mark.parametrize(
    ("dtype", "want"),
    [("s8", [-128, -2, 0, 2, 127, 0]), ("u8", [0, 0, 0, 2, 255, 0]), ("s32", [-(2**31), -2, 0, 2, 2**31 - 1, 0])],
)
def test_integers_saturate_and_round_ties_to_even(dtype, want):
    assert convert(np.array([-np.inf, -1.5, 0.5, 2.5, 3e9, np.nan], "f4"), dtype).tolist() == want
