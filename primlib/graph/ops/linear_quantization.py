"""Tensors of integers that stand for `(integers - zero_point) * scale`.

Quantizing and dequantizing are plain Maps. The passes recognise them by their formulas, with the functions here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from primlib import expr as e
from primlib.dtypes import BYTE_TYPES
from primlib.expr import Expr
from primlib.graph.ir import Node, Value
from primlib.graph.ops.elementwise import Operand, elementwise
from primlib.graph.ops.maps import formula_of


class Conversion(NamedTuple):
    """A node that quantizes or dequantizes `x`. The scale and the zero point broadcast to it."""

    x: Value
    scale: Value
    zero_point: Value


def _quantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    """The division is in f32, which decides what is a tie. The NumPy engine would otherwise divide in f64."""
    return e.rint(e.call("to_f32", x / scale)) + zero_point


def _dequantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return (x - zero_point) * scale


def quantize_linear(x: Value, scale: Operand, zero_point: Operand, dtype: str) -> Value:
    """The nearest integers that `dtype` holds."""
    return elementwise(_quantized, x, scale, zero_point, dtype=dtype)


def dequantize_linear(x: Value, scale: Operand, zero_point: Operand, dtype: str = "f32") -> Value:
    return elementwise(_dequantized, x, scale, zero_point, dtype=dtype)


def as_quantization(node: Node | None) -> Conversion | None:
    """The node's parts, if it is a `quantize_linear` to bytes."""
    return _parts(node, _quantized) if node and node.result.dtype in BYTE_TYPES else None


def as_dequantization(node: Node | None) -> Conversion | None:
    """The node's parts, if it is a `dequantize_linear` of bytes."""
    if node is None or node.result.dtype not in ("f32", "f16", "bf16"):
        return None
    found = _parts(node, _dequantized)
    return found if found and found.x.dtype in BYTE_TYPES else None


def _parts(node: Node, function: Callable[..., Expr]) -> Conversion | None:
    """The node's three inputs, if its formula is this function of them."""
    if len(node.inputs) != 3 or formula_of(node) is not function(*map(e.variable, node.inputs)):
        return None
    found = Conversion(*node.inputs.values())
    return found if found.x.dims == node.result.dims and found.x.dtype != "f64" else None
