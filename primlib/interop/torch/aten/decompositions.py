"""PyTorch's own definitions of operators by simpler ones. They stand in for the rules that the table lacks."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from primlib.interop.torch.aten.table import RULES
from primlib.runtime import extras


@functools.cache
def everything() -> dict[Any, Callable[..., Any]]:
    """Every decomposition that PyTorch has, by overload."""
    return dict(extras.load("torch._decomp", extra="torch").decomposition_table)


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    """The decompositions into core ATen for a tracer, without those of operators that have a rule."""
    core = extras.load("torch._decomp", extra="torch").core_aten_decompositions()
    return {op: function for op, function in core.items() if op not in RULES}
