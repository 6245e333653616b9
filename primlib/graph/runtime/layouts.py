"""Layout propagation: the implementation and the layouts for one node, given the layouts that its values are in.

A convolution picks the layouts that suit it, and the nodes after it keep them. So a network is reordered once on its
way in and once on its way out, and not around each layer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from primlib.attr import Attr
from primlib.dtypes import FLOATS
from primlib.errors import Unimplemented
from primlib.graph.ir import Graph, Node, Value
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.dispatch import PrimitiveDesc
from primlib.primitives.gather import Gather
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.matmul import Matmul
from primlib.tags import format_tag

Dispatch = Callable[[Op, Attr], PrimitiveDesc]
ACTIVATIONS = ("src", "dst", "diff_src", "diff_dst")  # the arguments of a convolution that are images
LARGE = 2**16  # elements of a table; a second copy of a smaller one does not matter


def choose(dispatch: Dispatch, op: Op, attr: Attr, inputs: Descs, wanted: Descs) -> PrimitiveDesc:
    """The implementation for the layouts at hand, unless that is a generic one and other layouts have a better.

    `inputs` has the layouts of the inputs that are not constants. `wanted` has those of the outputs that end up in an
    output or a state of the graph.
    """
    own = op.descs
    has_weights = "weights" in own or "diff_weights" in own
    at_hand = {**inputs, **wanted} if has_weights else _with_common_layout(own, inputs, wanted)
    kept = at_hand
    if op.family in ("conv", "deconv"):
        kept = {name: desc for name, desc in at_hand.items() if name not in ACTIVATIONS}
    free = op.with_any(*own)
    for attempt in (free.with_descs(kept), free):
        with contextlib.suppress(Unimplemented):
            pd = dispatch(attempt, attr)
            if not pd.is_generic:
                return pd
    return dispatch(free.with_descs(at_hand), attr)


def large_weights(graph: Graph) -> dict[Value, Node]:
    """Each large constant of floats that is the weights of a product, with that product."""
    products = {
        node.inputs["weights"]: node for node in graph.nodes if isinstance(node.op, Matmul | InnerProductForward)
    }
    return {x: node for x, node in products.items() if x in graph.constants and x.dtype in FLOATS and x.size >= LARGE}


def choose_tied(dispatch: Dispatch, gather: Gather, product: Op, product_attr: Attr) -> PrimitiveDesc:
    """The implementation of a gather that reads a product's weights as that product lays them out."""
    table = dispatch(product.with_any(*product.descs), product_attr).descs["weights"]
    rows_first = gather.axis, *(dim for dim in range(gather.dst.ndim) if dim != gather.axis)
    descs = {"src": table, "dst": gather.dst.with_layout(format_tag(rows_first, ()))}
    return dispatch(gather.with_any(*gather.descs).with_descs(descs), Attr())


def _with_common_layout(own: Descs, inputs: Descs, wanted: Descs) -> Descs:
    """Layouts in which the largest inputs, and the outputs of their dims, all have the same innermost dim.

    Row-major is every tensor's default, so any other layout among them was chosen for a reason, and wins.
    """
    if not inputs:
        return wanted
    most_elements = max(desc.size for desc in inputs.values())
    largest = [desc for desc in inputs.values() if desc.size == most_elements]
    deliberate = [desc for desc in largest if _innermost(desc) != _innermost(desc.with_layout(None))]
    model = (deliberate or largest)[0]

    chosen = dict(inputs)
    for name, desc in wanted.items():
        if _innermost(desc) == _innermost(model):
            chosen[name] = desc
    for name, desc in own.items():
        agrees = name in chosen and _innermost(chosen[name]) == _innermost(model)
        if desc.dims == model.dims and not agrees:
            chosen[name] = desc.like(model)
    return chosen


def _innermost(desc: MemoryDesc) -> int | None:
    """The dim along which neighbours lie closest, or None if the tensor has at most one element."""
    return desc.digits[-1].dim if desc.digits else None
