"""Operators that tracing brings into a graph, in place of what eager mode does inside its kernels."""

from __future__ import annotations

from typing import Any

import primlib.graph as g
from primlib.graph import Value
from primlib.interop.torch.aten.operands import pointwise
from primlib.interop.torch.aten.table import RULES, Call, Rule, rule
from primlib.interop.torch.aten.types import cast, torch


@rule("_assert_async", "_assert_async.msg")
def assertion(call: Call, condition: Value, message: str = "Expected Tensor with single nonzero value") -> list[Value]:
    call.check(g.equal(condition, 0), RuntimeError(message))
    return []


def _multiply_add(call: Call, a: Any, b: Any, c: Any) -> Value:
    return pointwise(call, lambda a, b, c: a * b + c, a, b, c)


def _convert(call: Call, x: Value, dtype: Any) -> Value:
    return cast(x, dtype)


def add_prims() -> None:
    """Add the rules of those of PyTorch's own primitives that exist by now. Its compiler defines some as it loads."""
    builders: dict[str, Any] = {"fma": _multiply_add, "convert_element_type": _convert}
    for name, build in builders.items():
        if hasattr(torch.ops.prims, name):
            RULES[getattr(torch.ops.prims, name).default] = Rule(build, numbers=())
