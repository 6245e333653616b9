"""Operators that fill, count or copy."""

from __future__ import annotations

from typing import Any

import primlib.graph as g
from primlib.graph import Value
from primlib.graph.ops.elementwise import wrapping
from primlib.interop.torch.aten.operands import counting, filled, in_floats
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import cast


@rule("zero", "zeros", "zeros_like", "new_zeros")
@rule("empty.memory_format", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
def zeros(call: Call, *_: Any, **options: Any) -> Value:
    return filled(call.graph, call.result, 0)


@rule("ones", "ones_like", "new_ones")
def ones(call: Call, *_: Any, **options: Any) -> Value:
    return filled(call.graph, call.result, 1)


@rule("fill.Scalar", "fill.Tensor", "full", "full_like", "new_full", "scalar_tensor", numbers=["value"])
def full(call: Call, *arguments: Any, **options: Any) -> Value:
    return filled(call.graph, call.result, arguments[-1])


@rule("arange")
def arange(call: Call, end: Any, **options: Any) -> Value:
    return arange_from(call, 0, end)


@rule("arange.start", "arange.start_step")
def arange_from(call: Call, start: Any, end: Any, step: Any = 1, **options: Any) -> Value:
    index = counting(call.graph, call.result.dims[0])
    if call.result.dtype.is_floating_point:
        return in_floats(lambda index, start, step: start + index * step, (index, start, step), call.result.type)
    need(not isinstance(step, float) and not isinstance(start, float), "it counts integers in steps of a float")
    return wrapping(lambda index, start, step: start + index * step, index, start, step, dtype=call.result.type)


@rule("clone", "lift_fresh_copy")
def clone(call: Call, x: Value, **options: Any) -> Value:
    return x


@rule("_to_copy")
def convert(call: Call, x: Value, **options: Any) -> Value:
    return cast(x, call.result.dtype)


@rule("copy")
def copy(call: Call, target: Value, source: Value, non_blocking: bool) -> Value:
    return g.broadcast(cast(source, call.result.dtype), target.dims)
