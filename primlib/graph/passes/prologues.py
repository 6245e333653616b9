"""A norm or a gate that only products read becomes their prologue, which saves its launch.

A launch counts where a product has few rows, as when a language model decodes a token. This pass runs after post-ops
are fused, because a gate is cheaper as a post-op of the product that computes one of its factors.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from primlib.attr import Prologue
from primlib.dims import dims_of, evaluate
from primlib.dtypes import DTYPES, FLOATS
from primlib.expr import Expr, variable
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.maps import formula_of
from primlib.graph.ops.shapes import with_rank
from primlib.graph.passes.rewriter import Rewriter
from primlib.primitives.norm import LayerNormForward

FEW_ROWS = 16
LARGE = 2**16  # elements; a product of smaller float weights has no kernel of its own for few rows


class _FoundPrologue(NamedTuple):
    src: Value
    formula: Expr  # over "value" and the operands
    operands: dict[str, Value]
    norm: str | None = None
    epsilon: float = 0.0


def fuse_prologues(graph: Graph) -> None:
    readers = graph.readers()
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            products = [reader for reader in readers[node.result] if reader and _gains(graph, reader, node.result)]
            if not products or len(products) < len(readers[node.result]) or not _is_unrounded(node):
                continue
            found = _as_norm(node) or _as_gate(node)
            if found is None:
                continue
            rewriter.remove(node)
            for product in products:
                with rewriter.replacing(product):
                    rewriter.redefine(product.result, _add_with_prologue(graph, product, found))


def _gains(graph: Graph, node: Node, x: Value) -> bool:
    """Whether the node multiplies few rows `x`, at some size, by one constant matrix, and can take a prologue."""
    attr = node.attr
    if not node.op.takes_prologue or attr.prologue or "src" in attr.scales or "src" in attr.zero_points:
        return False
    if [name for name, value in node.inputs.items() if value is x] != ["src"] or node.op.features().keys() - {
        "int4",
        "fp4",
    }:
        return False
    weights = node.inputs["weights"]
    if weights not in graph.constants or math.prod(weights.dims[:-2]) > 1:
        return False
    is_worth_it = weights.size >= LARGE or weights.dtype not in FLOATS
    rows = math.prod(x.dims[:-1])
    return is_worth_it and evaluate(rows, {dim.name: dim.multiple_of for dim in dims_of(rows)}) <= FEW_ROWS


def _is_unrounded(node: Node) -> bool:
    """Whether the node has one result, and does not round it to a narrower type. Its inputs may be any floats."""
    has_floats = all(DTYPES[value.dtype].is_float and value.dtype != "f64" for value in node.inputs.values())
    return has_floats and len(node.outputs) == 1 and node.result.dtype == "f32"


def _as_norm(node: Node) -> _FoundPrologue | None:
    """A layer or RMS norm, with its factors and its post-ops as the formula."""
    op = node.op
    if not isinstance(op, LayerNormForward) or op.global_stats or node.attr.quants:
        return None
    formula = variable("value")
    if "scale" in node.inputs:
        formula = formula * variable("scale")
    if "shift" in node.inputs:
        formula = formula + variable("shift")
    operands = {name: value for name, value in node.inputs.items() if name != "src"}
    norm = "rms" if op.rms else "layer"
    return _FoundPrologue(node.inputs["src"], node.attr.apply(formula), operands, norm, op.epsilon)


def _as_gate(node: Node) -> _FoundPrologue | None:
    """A product of formulas of two tensors that have the result's dims, such as silu(a) * b."""
    formula = formula_of(node)
    if formula is None or formula.op not in ("mul", "div") or len(node.inputs) != 2:
        return None
    if any(value.dims != node.result.dims for value in node.inputs.values()):
        return None
    (src_name, src), (factor_name, factor) = node.inputs.items()
    formula = formula.substitute(**{src_name: variable("value"), factor_name: variable("factor")})
    return _FoundPrologue(src, formula, {"factor": factor})


def _add_with_prologue(graph: Graph, product: Node, found: _FoundPrologue) -> Value:
    """Append the product again, on the src of the prologue."""
    operands = {name: with_rank(value, found.src.ndim) for name, value in found.operands.items()}
    descs = {name: value.desc for name, value in operands.items()}
    prologue = Prologue(found.formula, norm=found.norm, epsilon=found.epsilon, **descs)
    attr = replace(product.attr, prologue=prologue)
    inputs = {**product.inputs, "src": found.src, **dict(zip(prologue.operands, operands.values()))}
    return graph.add(product.op.with_tensors({"src": found.src.desc}), inputs, attr).result
