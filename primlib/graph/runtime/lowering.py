"""Lowering: from the nodes of a graph to the steps of a schedule.

Each value is tracked to the places that hold it. A view is only another place in the same slot, and a value is copied
only where a step needs it in another layout. Places are symbolic, so they hold at every size. Only dispatch needs
integers, and it is asked at one set of typical sizes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from primlib.attr import Attr
from primlib.dims import Size
from primlib.expr import variable
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.maps import formula_of
from primlib.graph.runtime import layouts
from primlib.graph.runtime.reuse import add_into_residuals, run_in_place, write_through
from primlib.graph.runtime.schedule import (
    PinnedChoice,
    Place,
    PortDescs,
    Schedule,
    ScheduledStep,
    SizeFormula,
    Sizes,
    Slot,
    SlotKind,
    desc_at,
    naming_scope,
)
from primlib.graph.views import ReshapeView, SizeNumber, SliceView, TransposeView, Update, ViewOp
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.dispatch import PrimitiveDesc
from primlib.primitives.gather import Gather
from primlib.primitives.reorder import Reorder
from primlib.runtime.engine import Engine

MAX_FILLED = 1024  # elements, at the typical sizes, of a tensor that each binding holds in place of computing it


class Lowered(NamedTuple):
    schedule: Schedule
    constants: Mapping[Slot, Value]  # the constant of the graph that each slot of kind "constant" holds
    planned: Mapping[PinnedChoice, PrimitiveDesc]  # of the steps with fixed sizes, which need not be planned again


def lower(
    graph: Graph,
    engine: Engine,
    state_descs: Descs,
    typical: Sizes,
    exact: bool = False,
    ports: PortDescs | None = None,
) -> Lowered:
    """The schedule for a graph whose state has these layouts. Nothing is compiled or allocated.

    Inputs and outputs are row-major, unless `ports` has them. An output of layout "any" stays as it is produced.
    """
    states: PortDescs = {("state", name): desc for name, desc in state_descs.items()}
    return _Lowering(graph, engine, {**states, **(ports or {})}, typical, exact).run()


class _Lowering:
    def __init__(self, graph: Graph, engine: Engine, ports: PortDescs, typical: Sizes, exact: bool) -> None:
        self._is_exact = exact  # whether each size gets kernels of its own
        self._graph = graph
        self._products = layouts.large_weights(graph)
        self._typical = typical
        self._dispatch = functools.cache(functools.partial(PrimitiveDesc, engine))
        # A network repeats its layers, so choices are remembered.
        self._answers: dict[Hashable, PrimitiveDesc] = {}
        self._pin = functools.cache(_pinned_choice)
        self._scope = ""  # of the node that is being lowered

        self._steps: list[ScheduledStep] = []
        self._constants: dict[Slot, Value] = {}
        self._numbers: dict[str, SizeFormula] = {}
        self._size_of: dict[Slot, Size] = {}  # for the slot of each SizeNumber
        self._symbolic_slices: list[tuple[SliceView, str]] = []
        self._planned: dict[PinnedChoice, PrimitiveDesc] = {}

        def port(kind: SlotKind, name: str, value: Value) -> Place:
            return Slot(ports.get((kind, name), value.desc), kind, name).whole

        # Every place that holds a value. The first is its origin, where it was produced.
        self._places = {value: [port("input", name, value)] for name, value in graph.inputs.items()}
        # Where values must be at the end: in the outputs, and in the states that change.
        self._targets = [(value, port("output", name, value)) for name, value in graph.outputs.items()]
        state = {name: port("state", name, value) for name, value in graph.states.items()}
        for name, value in graph.states.items():
            self._places[value] = [state[name]]
        for name, value in graph.updates.items():
            if value is not graph.states[name]:
                self._targets.append((value, state[name]))
        self._wanted = {value: target.desc for value, target in self._targets if not target.desc.is_any}

    def run(self) -> Lowered:
        for node in self._graph.nodes:
            self._scope = node.scope
            rule = _RULES.get(type(node.op), _Lowering._lower_primitive)
            with naming_scope(node.scope):
                rule(self, node, node.op)
        targets = [(value, self._with_layout(value, target)) for value, target in self._targets]
        output_copies = [self._copy(self._safe_source(value, target), target) for value, target in targets]
        steps = run_in_place(add_into_residuals(write_through(self._steps, output_copies)))
        schedule = Schedule(tuple(steps), self._numbers, tuple(self._symbolic_slices))
        return Lowered(schedule, self._constants, self._planned)

    # One rule for each kind of node

    def _lower_primitive(self, node: Node, op: Op) -> None:
        copied = _copied_input(node)
        if copied is not None:
            self._places[node.result] = [self._origin(copied)]  # values never change, so a copy need not be made
            return
        number = self._as_size_formula(node)
        if number is not None:
            self._add_number(node.result, f"formula{len(self._numbers)}", number)
            return
        pd = self._choose(node)
        planned = pd.descs
        places = {}
        for name, value in node.inputs.items():
            if name in node.attr.quants:  # scales and zero points have no layout to pin: they are always row-major
                places[name] = self._in_layout(value, value.desc)
            else:
                places[name] = self._input_place(value, planned[name])
        for name, value in node.outputs.items():
            places[name] = Slot(_for_all_sizes(value, planned[name])).whole
            self._places[value] = [places[name]]
        self._steps.append(self._step(op, node.attr, pd, places))

    def _lower_view(self, node: Node, view: ViewOp) -> None:
        source = node.inputs["src"]
        place = self._origin(source)
        if view.locate(place.desc) is None:
            place = self._in_layout(source, source.desc)
        self._places[node.result] = [self._inside(place, view)]

    def _lower_update(self, node: Node, update: Update) -> None:
        """The source is copied whole, and then the patch into its slice. The first copy often turns out needless."""
        old = self._origin(node.inputs["src"])
        new = Slot(node.result.desc if old.desc.is_blocked else old.desc.like(old.desc)).whole
        self._steps.append(self._copy(old, new))
        self._steps.append(self._copy(self._origin(node.inputs["patch"]), self._inside(new, update.region)))
        self._places[node.result] = [new]

    def _lower_number(self, node: Node, number: SizeNumber) -> None:
        name = f"{number.size}:{number.dst.dtype}"
        self._add_number(node.result, name, SizeFormula(variable("size"), {"size": number.size}))
        self._size_of[self._origin(node.result).slot] = number.size

    def _add_number(self, value: Value, name: str, number: SizeFormula) -> None:
        self._numbers[name] = number
        self._places[value] = [Slot(value.desc, "number", name).whole]

    def _as_size_formula(self, node: Node) -> SizeFormula | None:
        """The node's formula, if it fills a small f32 tensor from sizes alone. It then needs no launch in each run."""
        sizes = {}
        for name, value in node.inputs.items():
            if value in self._graph.constants or self._origin(value).slot not in self._size_of:
                return None
            sizes[name] = self._size_of[self._origin(value).slot]
        formula = formula_of(node)
        if formula is None or not sizes or node.result.dtype != "f32":
            return None
        if self._sized(node.result.desc).size > MAX_FILLED:
            return None
        return SizeFormula(formula, sizes)

    # Choices, which are made at the typical sizes

    def _choose(self, node: Node) -> PrimitiveDesc:
        in_place = {name: self._origin(node.inputs[name]).desc for name in node.attr.prologue_operands}
        attr = node.attr.with_operands(node.attr.operands | in_place) if in_place else node.attr
        op, attr = node.op.at(self._typical), attr.at(self._typical)
        if self._is_exact:
            op, attr = op.fixed(), attr.fixed()
        if isinstance(op, Reorder):  # it takes no layout of "any"
            source = self._origin(node.inputs["src"])
            return self._dispatch(Reorder(source.desc, node.result.desc).at(self._typical), attr)
        if isinstance(op, Gather) and not attr.changes_values and (tied := self._products.get(node.inputs["src"])):
            return layouts.choose_tied(self._dispatch, op, tied.op.at(self._typical), tied.attr.at(self._typical))
        own = op.descs
        inputs = {}
        for name, value in node.inputs.items():
            if name in own and value not in self._graph.constants:
                inputs[name] = self._sized(self._origin(value).desc)
        wanted = {name: self._sized(self._wanted[x]) for name, x in node.outputs.items() if x in self._wanted}
        question = op, attr, tuple(inputs.items()), tuple(wanted.items())
        if question not in self._answers:
            pd = layouts.choose(self._dispatch, op, attr, inputs, wanted)
            if pd.is_generic and op.has_varying_dims:  # a fast kernel for each size beats a slow one for all
                pd = layouts.choose(self._dispatch, op.fixed(), attr.fixed(), inputs, wanted)
            self._answers[question] = pd
        return self._answers[question]

    def _sized(self, desc: MemoryDesc) -> MemoryDesc:
        return desc_at(desc, self._typical)

    def _step(
        self, op: Op, attr: Attr, pd: PrimitiveDesc, places: dict[str, Place], is_copy: bool = False
    ) -> ScheduledStep:
        """The step that runs `op` on these places, with the implementation of `pd`."""
        choice = self._pin(op, attr, pd, tuple((name, place.desc) for name, place in places.items()))
        if not choice.is_symbolic:
            self._planned[choice] = pd
        return ScheduledStep(choice, places, self._scope, is_copy)

    def _copy(self, source: Place, target: Place) -> ScheduledStep:
        op = Reorder(source.desc, target.desc)
        pd = self._dispatch(op.at(self._typical), Attr())
        return self._step(op, pd.attr, pd, {"src": source, "dst": target}, is_copy=True)

    # The places of values

    def _origin(self, value: Value) -> Place:
        """Where the value was produced. For a constant, that is its row-major form."""
        if value in self._graph.constants:
            return self._in_layout(value, value.desc)
        return self._places[value][0]

    def _input_place(self, value: Value, planned: MemoryDesc) -> Place:
        """A place of the value that has the `planned` layout at the typical sizes."""
        for place in self._places.get(value, ()):
            if self._sized(place.desc) == planned:
                return place
        return self._in_layout(value, _for_all_sizes(value, planned))

    def _in_layout(self, value: Value, desc: MemoryDesc) -> Place:
        """The place of the value in this layout. If there is none yet, a constant is packed, or a copy is added."""
        places = self._places.setdefault(value, [])
        for place in places:
            if place.desc == desc:
                return place
        if value in self._graph.constants:
            place = Slot(desc, "constant", str(len(self._constants))).whole
            self._constants[place.slot] = value
        else:
            place = Slot(desc).whole
            self._steps.append(self._copy(places[0], place))
        places.append(place)
        return place

    def _inside(self, place: Place, view: ViewOp) -> Place:
        """The place of a view of the tensor at `place`, which must be one that strides can express."""
        if isinstance(view, SliceView) and view.is_symbolic:
            view.check_at(self._typical)
            self._symbolic_slices.append((view, self._scope))
        located = view.locate(place.desc)
        assert located is not None
        desc, offset = located
        return Place(place.slot, desc, place.offset + offset)

    def _with_layout(self, value: Value, target: Place) -> Place:
        """The target of a value. One of layout "any" gets the order of dims in which the value was produced."""
        if not target.desc.is_any:
            return target
        origin = self._origin(value).desc
        return Slot(value.desc if origin.blocks else value.desc.like(origin), "output", target.slot.name).whole

    def _safe_source(self, value: Value, target: Place) -> Place:
        """A place to copy the value to `target` from, which none of the other final copies overwrites first."""
        alike = [place for place in self._places.get(value, ()) if place.desc == target.desc]
        place = alike[0] if alike else self._origin(value)
        if place.slot.kind == "state" and place.slot.name in self._graph.updates:
            spare = Slot(target.desc).whole
            self._steps.append(self._copy(place, spare))
            return spare
        return place


_RULES: dict[type[Op], Callable[[_Lowering, Node, Any], None]] = {
    ReshapeView: _Lowering._lower_view,
    SizeNumber: _Lowering._lower_number,
    SliceView: _Lowering._lower_view,
    TransposeView: _Lowering._lower_view,
    Update: _Lowering._lower_update,
}


def _pinned_choice(op: Op, attr: Attr, pd: PrimitiveDesc, descs: tuple[tuple[str, MemoryDesc], ...]) -> PinnedChoice:
    """The problem with the layouts of `descs`, and with the implementation of `pd`."""
    by_name = dict(descs)
    pinned_op = op.with_any(*op.descs).with_descs(by_name)
    pinned_attr = attr.with_operands(by_name) if attr.operands else attr
    return PinnedChoice(pinned_op, pinned_attr, pd.impl_name, pd.is_generic, pd.algorithm)


def _copied_input(node: Node) -> Value | None:
    """The input that the node gives back unchanged, if that is all that it does."""
    formula = formula_of(node)
    if formula is None or formula.op != "variable":
        return None
    value = node.inputs[formula.text]
    return value if value.desc == node.result.desc else None


def _for_all_sizes(value: Value, planned: MemoryDesc) -> MemoryDesc:
    """The value's descriptor in the layout that was planned for it at the typical sizes."""
    return value.desc.like(planned) if value.desc.is_symbolic else planned
