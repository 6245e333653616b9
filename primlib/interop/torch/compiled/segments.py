"""A segment: a part of a traced graph that runs as one program, on PyTorch's own tensors."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from primlib.dims import dims_of
from primlib.dtypes import DTYPES
from primlib.errors import DeviceError, InvalidArgument, OutOfMemory, Unimplemented
from primlib.graph import Value
from primlib.graph.cache import ShapeCache
from primlib.graph.runtime.schedule import PortKey, desc_at
from primlib.graph.runtime.sizes import graph_dims
from primlib.graph.strided import StridedProgram
from primlib.interop.torch.aten.types import storage_type, torch
from primlib.interop.torch.compiled import nodes as n
from primlib.interop.torch.compiled.nodes import Node, TranslatedNodes
from primlib.interop.torch.compiled.placements import Connection, Placement, SizedPort
from primlib.interop.torch.compiled.recycling import NewTensor
from primlib.interop.torch.compiled.settings import report
from primlib.interop.torch.compiled.sizes import Meanings, Sizes, SymbolPolicy, evaluate, symbols_of
from primlib.layout import MemoryDesc
from primlib.tags import format_tag

MAX_PROGRAMS = 8  # of a segment: one for each set of input layouts, and of the sizes that cannot be named dims
MAX_SIZES = 64  # sets of sizes whose ports a program remembers

# How an input lies: None if it is row-major, its strides if its dims are fixed, and else the order of its dims.
Layout = tuple[int, ...] | None


class GraphPart(NamedTuple):
    """The nodes that one program computes, and how they meet the rest of the graph."""

    nodes: Sequence[Node]
    inputs: Sequence[Node]
    outputs: dict[Node, bool]  # each with whether it may stay in the layout that it is computed in
    updates: Mapping[Node, Node]  # the inputs that change, each with its new contents


class Segment:
    """Runs a part of a graph. With `freezes`, the parameters and buffers among its inputs are constants."""

    def __init__(self, part: GraphPart, placement: Placement, freezes: bool, is_exact: bool, trains: bool) -> None:
        self._part = part
        self._placement = placement
        self._is_exact = is_exact
        self._trains = trains
        self._is_dynamic = [bool(symbols_of(*n.traced(node).shape)) for node in part.inputs]
        self._frozen: dict[int, _FrozenTensor] | None = None if freezes else {}  # by position, from the first call on
        tensors = [x for node in (*part.inputs, *part.nodes) for x in n.tensors_of(node)]
        self._symbols = SymbolPolicy(symbols_of(*(size for x in tensors for size in x.shape)))
        self._programs = ShapeCache[_SegmentProgram | str](MAX_PROGRAMS)  # or the reason why there is none
        self._lock = threading.Lock()

    def __call__(self, sizes: Sizes, given: Sequence[Any]) -> Sequence[Any]:
        tensors = list(given)
        layouts = tuple(None if x.is_contiguous() else self._layout(tensors, i) for i, x in enumerate(given))
        with self._lock:
            self._thaw_changed(tensors)
            program = self._program(sizes, layouts)
        if not isinstance(program, str):
            try:
                ports = program.ports_at(sizes)
            except (InvalidArgument, Unimplemented) as error:
                program = str(error)
            else:
                return program.run(sizes, ports, tensors)
        report(f"{len(self._part.nodes)} operators: {program}")
        return _run_in_pytorch(self._part, sizes, given)

    def _layout(self, tensors: list[Any], position: int) -> Layout:
        """The layout of an input that is not row-major. One with gaps is copied if its dims vary."""
        x = tensors[position]
        if not self._is_dynamic[position]:
            return x.stride()
        order = n.dense_order(x.shape, x.stride())
        if order is None:
            tensors[position] = x.contiguous()
        return order

    def _thaw_changed(self, tensors: Sequence[Any]) -> None:
        """Make an input of each frozen tensor that has been replaced, or changed in a way that PyTorch notes."""
        if self._frozen is None:
            weights = (i for i, node in enumerate(self._part.inputs) if _is_weight(node, tensors[i]))
            self._frozen = {i: _FrozenTensor(tensors[i]) for i in weights}
        for position in [i for i, frozen in self._frozen.items() if not frozen.is_current(tensors[i])]:
            del self._frozen[position]
            self._programs.clear()

    def _program(self, sizes: Sizes, layouts: tuple[Layout, ...]) -> _SegmentProgram | str:
        """The program with the most named dims that the operators allow."""
        while True:
            meanings = self._symbols.meanings(sizes)
            try:
                return self._programs.get((layouts, *meanings.values()), partial(self._build, sizes, meanings, layouts))
            except Exception as error:  # of any kind, since a rule may use a size wherever an int will do
                if isinstance(error, OutOfMemory | DeviceError) or not dims_of(*meanings.values()):
                    raise
                self._symbols.yield_to(error, sizes)

    def _build(self, sizes: Sizes, meanings: Meanings, layouts: tuple[Layout, ...]) -> _SegmentProgram | str:
        constants = {position: frozen.values for position, frozen in (self._frozen or {}).items()}
        is_fixed = not dims_of(*meanings.values())
        try:
            outline = _translate(self._part, sizes, meanings, layouts, constants)
            is_exact = self._is_exact or (self._trains and is_fixed)  # training has no use for a quick first run
            return _SegmentProgram(self._part, outline, self._placement, sizes, is_exact, self._trains)
        except (InvalidArgument, Unimplemented) as error:
            if not is_fixed:
                raise
            return str(error)


class _Outline(NamedTuple):
    """A part of a graph, translated and not yet compiled."""

    translation: TranslatedNodes
    port_descs: dict[PortKey, MemoryDesc]
    inputs: dict[PortKey, int]  # the position of each input and state among the segment's tensors
    checks: dict[PortKey, Exception]  # the outputs that show a fault, each with the error to raise


def _translate(
    part: GraphPart, sizes: Sizes, meanings: Meanings, layouts: Sequence[Layout], constants: Mapping[int, np.ndarray]
) -> _Outline:
    translation = TranslatedNodes(meanings)
    graph = translation.graph
    outline = _Outline(translation, {}, {}, {})
    for position, (node, layout) in enumerate(zip(part.inputs, layouts)):
        x = n.traced(node)
        if position in constants:
            translation.values[node] = graph.constant(constants[position], storage_type(x.dtype))
            continue
        key: PortKey = ("state" if node in part.updates else "input", node.name)
        if node in part.updates:
            translation.values[node] = graph.state(node.name, translation.dims_of(x), storage_type(x.dtype))
        else:
            translation.add_input(node)
        outline.port_descs[key] = _in_layout(translation.values[node], layout, is_order=bool(symbols_of(*x.shape)))
        outline.inputs[key] = position

    for node in part.nodes:
        translation.add(node)

    for node, contents in part.updates.items():
        graph.assign(node.name, translation.values[contents])
    for node, keeps_layout in part.outputs.items():
        value = translation.values[node]
        graph.output(node.name, value)
        order = n.dense_order(n.shape_at(n.traced(node), sizes), n.strides_at(n.traced(node), sizes))
        desc = value.desc.with_layout("any") if keeps_layout else _in_layout(value, order, is_order=True)
        outline.port_descs["output", node.name] = desc
    for number, (faults, error) in enumerate(translation.checks):
        graph.output(f"check/{number}", (faults if faults.size == 1 else faults.max()).astype("u8"))
        outline.checks["output", f"check/{number}"] = error
    return outline


def _in_layout(value: Value, layout: Layout, is_order: bool) -> MemoryDesc:
    if not layout:
        return value.desc
    if is_order:
        return value.desc.with_layout(format_tag(layout, ()))
    return MemoryDesc(value.dims, value.dtype, strides=layout)


class _Ports(NamedTuple):
    """The ports of a program at one set of sizes, in the order: inputs and state, outputs."""

    ports: list[SizedPort]
    outputs: list[NewTensor]


class _SegmentProgram:
    """A segment's program for inputs in one set of layouts."""

    def __init__(
        self, part: GraphPart, outline: _Outline, placement: Placement, sizes: Sizes, is_exact: bool, trains: bool
    ) -> None:
        translation = outline.translation
        self._part = part
        self._placement = placement
        self._inputs = outline.inputs
        self._positions = list(outline.inputs.values())
        self._dims = [dim.name for dim in graph_dims(translation.graph)]
        graph = translation.graph
        self.program = StridedProgram(
            graph, outline.port_descs, placement.arena, placement.weights, self._own(sizes), is_exact
        )
        self._connection = Connection(self.program, outline.checks, translation.random_states, trains)
        self._ports = ShapeCache[_Ports](MAX_SIZES)

    def _own(self, sizes: Sizes) -> Sizes:
        return {name: sizes[name] for name in self._dims}

    def ports_at(self, sizes: Sizes) -> _Ports:
        """It raises if the program cannot run at these sizes."""
        return self._ports.get(tuple(sizes.values()), lambda: self._new_ports(sizes))

    def _new_ports(self, sizes: Sizes) -> _Ports:
        self.program.plan(self._own(sizes))
        descs = {key: desc_at(desc, sizes) for key, desc in self.program.port_descs.items()}
        outputs = []
        for node in self._part.outputs:
            x = n.traced(node)
            shape = n.shape_at(x, sizes)
            strides = descs["output", node.name].strides[: x.ndim]
            traced = n.strides_at(x, sizes)
            if all(own == other or size == 1 for size, own, other in zip(shape, strides, traced)):
                strides = traced  # PyTorch reads a memory format from the strides of dims of size 1 too
            outputs.append(NewTensor(shape, strides, x.dtype))
        keys = [*self._inputs, *(("output", node.name) for node in self._part.outputs)]
        return _Ports([SizedPort(key, descs[key]) for key in keys], outputs)

    def run(self, sizes: Sizes, ports: _Ports, tensors: Sequence[Any]) -> list[Any]:
        with self._placement.arena.lock:
            outputs = self._placement.new_results(self._connection, ports.outputs)
            bound = [tensors[position] for position in self._positions] + outputs
            self._placement.run(self._connection, self._own(sizes), ports.ports, bound)
        return outputs


class _FrozenTensor:
    """A parameter or a buffer that programs hold as a constant."""

    def __init__(self, x: Any) -> None:
        self._tensor = x
        self._stamp = self._stamp_of(x)
        data = x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        # Bytes never change, so the graphs of all shapes hold this one array.
        self.values = np.frombuffer(data, DTYPES[storage_type(x.dtype)].numpy).reshape(x.shape)

    @staticmethod
    def _stamp_of(x: Any) -> tuple[int, int]:
        return 0 if x.is_inference() else x._version, x.data_ptr()

    def is_current(self, x: Any) -> bool:
        return x is self._tensor and self._stamp_of(x) == self._stamp


def _is_weight(node: Node, x: Any) -> bool:
    """Whether x is a parameter or a buffer that the graph does not change."""
    is_held = isinstance(x, torch.nn.Parameter) or getattr(x, "_dynamo_static_input_type", None)
    is_changed = any(n.changes_an_argument(user) for user in node.users)
    return bool(is_held) and not is_changed and not symbols_of(*n.traced(node).shape) and x.numel() > 0


def with_traced_strides(x: Any, traced: Any, sizes: Sizes) -> Any:
    """x, or a copy of it if it was traced as a dense tensor in another layout."""
    if x.layout is not torch.strided or not symbols_of(*traced.stride()) <= sizes.keys():
        return x
    strides = n.strides_at(traced, sizes)
    if x.stride() == strides or n.dense_order(x.shape, strides) is None:
        return x
    return x.new_empty_strided(x.shape, strides).copy_(x)


def _run_in_pytorch(part: GraphPart, sizes: Sizes, tensors: Sequence[Any]) -> list[Any]:
    """What the part's program would give, for the rare part that has rules throughout and still has no program."""
    results = {node: with_traced_strides(x, n.traced(node), sizes) for node, x in zip(part.inputs, tensors)}

    def argument(node: Node) -> Any:
        return evaluate(n.traced(node), sizes) if n.is_size(node) else results[node]

    for node in part.nodes:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), argument)
        results[node] = node.target(*args, **kwargs)
    for node, contents in part.updates.items():
        results[node].copy_(results[contents])
    return [results[node] for node in part.outputs]
