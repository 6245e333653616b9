"""Matrix products."""

from __future__ import annotations

import primlib.graph as g
from primlib.graph import Value
from primlib.graph.ops.layers import apply_kind
from primlib.graph.ops.shapes import with_rank
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import is_float, widened
from primlib.layout import MemoryDesc
from primlib.primitives.matmul import Matmul


def need_one_float_type(*values: Value | None) -> None:
    """Decline unless the values that are given have one floating-point type. PyTorch's inference lets a mix through."""
    given = [x for x in values if x is not None]
    need(all(map(is_float, given)), "it needs floating-point tensors")
    need(len({x.dtype for x in given}) == 1, "its tensors have different types")


@rule("mm", "bmm", "mv", "dot", "vdot")
def product(call: Call, a: Value, b: Value) -> Value:
    need_one_float_type(a, b)
    return g.matmul(a, b)


@rule("addmm", "baddbmm")
def product_plus(call: Call, addend: Value, a: Value, b: Value, *, beta: float, alpha: float) -> Value:
    """beta * addend + alpha * a @ b. With a beta of 0, even a NaN in the addend is ignored."""
    need_one_float_type(addend, a, b)
    if alpha == 1 and beta == 1:
        return apply_kind(Matmul, {}, src=a, weights=b, bias=with_rank(addend, a.ndim))["dst"]
    wide = MemoryDesc(call.result.dims, "f64" if a.dtype == "f64" else "f32", "any")
    scaled = apply_kind(Matmul, {"dst": wide}, src=a, weights=b)["dst"] * alpha
    return scaled if beta == 0 else scaled + widened(addend) * beta


@rule("addmv")
def addmv(call: Call, addend: Value, a: Value, b: Value, *, beta: float, alpha: float) -> Value:
    need_one_float_type(addend, a, b)
    scaled = g.matmul(widened(a), widened(b)) * alpha
    return scaled if beta == 0 else scaled + widened(addend) * beta
