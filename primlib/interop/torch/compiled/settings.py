"""What the user has chosen for a compiled model, and the report of what it leaves to PyTorch."""

from __future__ import annotations

import warnings
from typing import NamedTuple

from primlib.runtime.engine import Engine


class Settings(NamedTuple):
    engine: Engine  # for CPU tensors
    freezes: bool  # whether parameters and buffers are constants in inference
    is_exact: bool  # whether each set of sizes gets kernels of its own


class LeftToPyTorch(UserWarning):
    """The report of what runs in PyTorch, and why."""


def report(text: str) -> None:
    warnings.warn(f"primlib leaves to PyTorch {text}", LeftToPyTorch, stacklevel=1)
