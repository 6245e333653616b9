"""The passes that `optimize=True` runs, in order."""

from __future__ import annotations

from primlib.graph.ir import Graph
from primlib.graph.passes import attention, folding, fusion, integers, layer_norm, prologues

PASSES = (
    folding.drop_dead_nodes,
    folding.fold_constants,
    folding.fold_batch_norms,
    folding.inline_numbers,
    integers.fuse_integer_maps,
    folding.drop_dead_nodes,
    fusion.fuse_maps,
    attention.find_attention,
    layer_norm.find_layer_norms,
    folding.drop_dead_nodes,
    fusion.fuse_post_ops,
    prologues.fuse_prologues,
    fusion.order_inputs,
    folding.drop_dead_nodes,
)


def run_passes(graph: Graph) -> None:
    for run_pass in PASSES:
        run_pass(graph)
