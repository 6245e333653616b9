"""The Dims of a graph, and the typical sizes at which lowering makes its choices."""

from __future__ import annotations

from collections.abc import Mapping

from primlib.dims import Dim, Size, check_names_agree, dims_of, evaluate, solve
from primlib.errors import InvalidArgument, check_int
from primlib.graph.ir import Graph, Node, check_name
from primlib.graph.runtime.schedule import Sizes
from primlib.graph.views import SizeNumber, SliceView, Update

TYPICAL_SIZE = 64  # of a Dim whose max allows it


def sizes_used_by(node: Node) -> list[Size]:
    """The sizes that a node brings into the graph: the dims of its outputs, and those among its parameters."""
    sizes = [size for value in node.outputs.values() for size in value.dims]
    if isinstance(node.op, (SliceView, Update)):
        sizes += node.op.starts
    if isinstance(node.op, SizeNumber):
        sizes.append(node.op.size)
    return sizes


def graph_dims(graph: Graph) -> tuple[Dim, ...]:
    """Every Dim that the graph mentions, sorted by name."""
    sizes: set[Size] = set(graph.input_dims)
    for node in graph.nodes:
        sizes.update(sizes_used_by(node))
    return dims_of(*sizes)


def typical_sizes(graph: Graph, given: Sizes) -> dict[str, int]:
    """A size for each Dim of the graph: the `given` one, or else a default. Each must follow from the inputs' dims."""
    if not isinstance(given, Mapping):
        raise InvalidArgument(f"typical has type {type(given).__name__}; it must map the names of Dims to sizes")
    used = graph_dims(graph)
    check_names_agree(used)
    sizes = {dim.name: _default_size(dim) for dim in used}
    for name, size in given.items():
        sizes[check_name("Dim", name, sizes)] = check_int(f"the typical size of {name}", size, 1)

    declared = {name: value.dims for name, value in graph.inputs.items()}
    examples = {name: [evaluate(size, sizes) for size in dims] for name, dims in declared.items()}
    decided = solve(declared, examples)
    for dim in used:
        if dim.name not in decided:
            raise InvalidArgument(f"no input decides the size of {dim!r}; it must be a dim of one of them")
    return sizes


def checked_sizes(graph: Graph, sizes: Sizes) -> dict[str, int]:
    """The sizes, if they name exactly the Dims of the graph, and keep to their limits."""
    if not isinstance(sizes, Mapping):
        raise InvalidArgument(f"sizes has type {type(sizes).__name__}; it must map the names of Dims to sizes")
    dims = {dim.name: dim for dim in graph_dims(graph)}
    if sizes.keys() != dims.keys():
        raise InvalidArgument(f"sizes names {list(sizes)}; the program's Dims are {list(dims)}")
    return {name: evaluate(dim, {name: check_int(f"sizes[{name!r}]", sizes[name], 0)}) for name, dim in dims.items()}


def _default_size(dim: Dim) -> int:
    size = min(TYPICAL_SIZE, dim.max or TYPICAL_SIZE)
    return max(dim.multiple_of, size - size % dim.multiple_of)


def sizes_text(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sorted(sizes.items()))
