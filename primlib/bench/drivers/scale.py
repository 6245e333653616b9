"""What an error is measured against where terms cancel."""

from __future__ import annotations

import numpy as np


def largest(values: np.ndarray) -> float:
    """The largest finite magnitude."""
    return float(np.nan_to_num(abs(values.astype(np.float32)), posinf=0).max(initial=0))
