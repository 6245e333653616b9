"""From nodes to steps: choose each primitive's layouts, and copy a value only where a step needs it in another."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping

from primlib.attr import Attr
from primlib.errors import Unimplemented
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.elementwise import formula_of
from primlib.graph.runtime.steps import Block, Place, Step
from primlib.graph.views import Update, ViewOp
from primlib.layout import MemoryDesc
from primlib.planning.primitive import PrimitiveDesc
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine

ACTIVATIONS = ("src", "dst", "diff_src", "diff_dst")


class Lowering:
    """`steps` compute the graph, and `deliveries` then copy the results to its outputs and state."""

    def __init__(self, graph: Graph, engine: Engine, state_descs: Mapping[str, MemoryDesc]) -> None:
        self.steps: list[Step] = []
        self.constants: dict[Block, Value] = {}
        self._graph, self._scope = graph, ""
        self._dispatch = functools.cache(functools.partial(PrimitiveDesc, engine))
        state = {name: Block(desc, "state", name).whole for name, desc in state_descs.items()}
        # Every place that holds a value. The first is where it was produced.
        self._places = {value: [Block(value.desc, "input", name).whole] for name, value in graph.inputs.items()}
        self._places |= {value: [state[name]] for name, value in graph.states.items()}
        targets = [(value, Block(value.desc, "output", name).whole) for name, value in graph.outputs.items()]
        targets += [(x, state[name]) for name, x in graph.updates.items() if x is not graph.states[name]]
        self._wanted = {value: place.desc for value, place in targets}
        for node in graph.nodes:
            self._scope = node.scope
            self._lower(node)
        self.deliveries = [self._copy(self._detached(value, place), place) for value, place in targets]

    def _lower(self, node: Node) -> None:
        formula = formula_of(node)
        if isinstance(node.op, ViewOp):
            self._lower_view(node, node.op)
        elif isinstance(node.op, Update):
            self._lower_update(node, node.op)
        elif formula is not None and formula.op == "variable" and node.inputs[formula.text].desc == node.result.desc:
            self._places[node.result] = [self._home(node.inputs[formula.text])]  # values never change, so nor do copies
        else:
            pd = self._choose(node)
            descs = pd.descs
            places = {name: self._placed(value, descs[name]) for name, value in node.inputs.items()}
            for name, value in node.outputs.items():
                places[name] = Block(descs[name]).whole
                self._places[value] = [places[name]]
            self.steps.append(self._step(pd, places))

    def _lower_view(self, node: Node, view: ViewOp) -> None:
        source = node.inputs["src"]
        place = self._home(source)
        if view.locate(place.desc) is None:
            place = self._placed(source, source.desc)
        self._places[node.result] = [_inside(place, view)]

    def _lower_update(self, node: Node, update: Update) -> None:
        old = self._home(node.inputs["src"])
        new = Block(node.result.desc if old.desc.is_blocked else old.desc.like(old.desc)).whole
        self.steps += [self._copy(old, new), self._copy(self._home(node.inputs["patch"]), _inside(new, update.region))]
        self._places[node.result] = [new]

    def _choose(self, node: Node) -> PrimitiveDesc:
        """The implementation for the layouts at hand, unless that is generic and other layouts have a better one."""
        op, own = node.op, node.op.descs
        fixed = {
            name: self._home(x).desc for name, x in node.inputs.items() if name in own and not self._is_constant(x)
        }
        wanted = {name: self._wanted[value] for name, value in node.outputs.items() if value in self._wanted}
        if isinstance(op, Reorder):
            return self._dispatch(Reorder(self._home(node.inputs["src"]).desc, node.result.desc), node.attr)
        at_hand = fixed | wanted if "weights" in own or "diff_weights" in own else _agreed(fixed, wanted, own)
        is_convolution = "groups" in op.parameters and "strides" in op.parameters  # it leads, and the others follow
        kept = {name: desc for name, desc in at_hand.items() if not (is_convolution and name in ACTIVATIONS)}
        free = op.with_any(*own)
        for attempt in (free.with_descs(kept), free):
            with contextlib.suppress(Unimplemented):
                if not (pd := self._dispatch(attempt, node.attr)).impl_name.endswith(":ref"):
                    return pd
        return self._dispatch(free.with_descs(at_hand), node.attr)

    def _is_constant(self, value: Value) -> bool:
        return value in self._graph.constants

    def _home(self, value: Value) -> Place:
        return self._placed(value, value.desc) if self._is_constant(value) else self._places[value][0]

    def _placed(self, value: Value, desc: MemoryDesc) -> Place:
        places = self._places.setdefault(value, [])
        if place := next((place for place in places if place.desc == desc), None):
            return place
        if self._is_constant(value):
            place = Block(desc, "constant", str(len(self.constants))).whole
            self.constants[place.block] = value
        else:
            place = Block(desc).whole
            self.steps.append(self._copy(places[0], place))
        places.append(place)
        return place

    def _detached(self, value: Value, target: Place) -> Place:
        """A place of the value that no delivery overwrites before this one reads it."""
        place = next((place for place in self._places.get(value, ()) if place.desc == target.desc), self._home(value))
        if place.block.kind == "state" and place.block.name in self._graph.updates:
            spare = Block(target.desc).whole
            self.steps.append(self._copy(place, spare))
            return spare
        return place

    def _copy(self, source: Place, target: Place) -> Step:
        pd = self._dispatch(Reorder(source.desc, target.desc), Attr())
        return self._step(pd, {"src": source, "dst": target}, is_copy=True)

    def _step(self, pd: PrimitiveDesc, places: dict[str, Place], is_copy: bool = False) -> Step:
        if pd.scratchpad_size:
            places["scratchpad"] = Block(MemoryDesc((pd.scratchpad_size,), "u8")).whole
        return Step(pd, places, self._scope, is_copy)


def _inside(place: Place, view: ViewOp) -> Place:
    located = view.locate(place.desc)
    assert located
    return Place(place.block, located[0], place.offset + located[1])


def _agreed(
    inputs: dict[str, MemoryDesc], wanted: dict[str, MemoryDesc], own: Mapping[str, MemoryDesc]
) -> dict[str, MemoryDesc]:
    """Layouts in which the largest inputs, and the outputs of their dims, all run along the same dim.

    Row-major is every tensor's default, so any other layout among them was chosen for a reason, and wins.
    """
    if not inputs:
        return wanted
    most = max(desc.size for desc in inputs.values())
    largest = [desc for desc in inputs.values() if desc.size == most]
    model = next((desc for desc in largest if _inner(desc) != _inner(MemoryDesc(desc.dims))), largest[0])
    chosen = inputs | {name: desc for name, desc in wanted.items() if _inner(desc) == _inner(model)}
    strays = (name for name, desc in own.items() if desc.dims == model.dims)
    return chosen | {name: own[name].like(model) for name in strays if _inner(chosen.get(name)) != _inner(model)}


def _inner(desc: MemoryDesc | None) -> list[int] | None:
    return None if desc is None else [digit.dim for digit in desc.digits[-1:]]
