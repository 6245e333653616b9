"""Rules that several drivers share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from primlib.bench.options import Values


def not_in_place(values: Values, dtypes: Sequence[str], tags: Sequence[str]) -> str:
    """Why benchdnn does not let a src and a dst of these types and tags share memory, if it is asked to."""
    differ = dtypes[0] != dtypes[1] or tags[1] not in (tags[0], "any")
    return "in place needs one type and one tag for src and dst" if values["inplace"] and differ else ""


def largest(values: np.ndarray) -> float:
    """The largest finite magnitude."""
    return float(np.nan_to_num(abs(values.astype(np.float32)), posinf=0).max(initial=0))
