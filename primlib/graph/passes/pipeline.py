"""The passes that `optimize=True` runs, in order."""

from __future__ import annotations

from primlib.graph.ir import Graph
from primlib.graph.passes import (
    attention,
    folding,
    fusion,
    integers,
    layer_norm,
    prologues,
    quantization,
    scatters,
    tables,
    views,
)


def run_passes(graph: Graph, excess_precision: bool = False) -> None:
    """With `excess_precision`, arithmetic on floats of 16 bits is fused as that on f32 is, and so is rounded less."""
    unrounded = ("f32", "f16", "bf16") if excess_precision else ("f32",)
    folding.drop_dead_nodes(graph)
    quantization.keep_integers(graph)
    folding.fold_constants(graph)
    folding.fold_batch_norms(graph)
    folding.inline_numbers(graph)
    views.fold_paddings(graph)
    integers.fuse_integer_maps(graph)
    scatters.scatter_into_sums(graph)
    folding.drop_dead_nodes(graph)
    fusion.fuse_maps(graph, unrounded)
    attention.find_attention(graph)
    layer_norm.find_layer_norms(graph, unrounded)
    folding.drop_dead_nodes(graph)
    fusion.fuse_post_ops(graph, unrounded)
    views.hoist_maps(graph)
    folding.fold_constants(graph)
    fusion.fuse_post_ops(graph, unrounded)
    prologues.fuse_prologues(graph)
    fusion.order_inputs(graph)
    tables.tie_tables(graph)
    folding.drop_dead_nodes(graph)
