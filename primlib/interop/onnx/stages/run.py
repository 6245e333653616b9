"""Runs a block, stage after stage."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from primlib.dims import MAX_SIZE, Dim, Size, SymbolicSize
from primlib.errors import Error, InvalidArgument
from primlib.graph import Program, Weights
from primlib.interop.onnx.size_arrays import SMALL_TENSOR, simplified
from primlib.interop.onnx.stages.block import BlockNode, GraphBlock, Remainder
from primlib.interop.onnx.stages.cutting import StageTranslation
from primlib.interop.onnx.stages.held import Held, Item, Known, Mover, as_held
from primlib.interop.onnx.stages.stage import CompiledStage, Items
from primlib.interop.onnx.survey import without_omitted
from primlib.interop.onnx.translation import title_of
from primlib.interop.onnx.variants import compile_program, dim_name
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

MAX_STAGES = 16  # that stay compiled for one remainder of a block
# The function of each operator that runs between stages. It takes the `NodeStep`, the inputs and the attributes.
STEP_FUNCTIONS: dict[str, Callable[..., Sequence[Item]]] = {}


def step(kind: str) -> Callable[[Callable[..., Sequence[Item]]], Callable[..., Sequence[Item]]]:
    """A decorator that enters a function in `STEP_FUNCTIONS`."""
    return lambda function: STEP_FUNCTIONS.setdefault(kind, function)


class CompiledStages:
    """All that lasts from run to run of a model: its compiled stages, and the Dims of the sizes that it computes."""

    def __init__(self, opset: int, weights: Weights, typical: Mapping[str, int]) -> None:
        self.stream = Stream(weights.engine)
        self.mover = Mover(self.stream)
        self._opset = opset
        self._weights = weights
        self._typical = typical
        self._compiled: dict[
            Remainder, list[tuple[Hashable, CompiledStage]]
        ] = {}  # the one that was used last comes first
        self._dims: dict[Hashable, Dim] = {}
        self._first_shapes: dict[Hashable, list[int | None]] = {}

    def stage_for(self, remainder: Remainder, items: Items, sizes: dict[str, int]) -> CompiledStage:
        """The next stage for these live tensors. One is compiled if there is none."""
        entry = {name: items[name] for name in remainder.live}
        key = [item.key if isinstance(item, (Known, Held)) else None for item in entry.values()]
        compiled = self._compiled.get(remainder, [])
        stage = next((stage for its_key, stage in compiled if its_key == key and stage.serves(sizes)), None)
        if stage is None:
            stage = CompiledStage(entry, sizes, functools.partial(self._translate, remainder), self._compile)
            stage.serves(sizes)
        others = [pair for pair in compiled if pair[1] is not stage]
        self._compiled[remainder] = [(key, stage), *others[: MAX_STAGES - 1]]  # type: ignore[list-item]
        return stage

    def _translate(self, remainder: Remainder, entry: Items, example: dict[str, int]) -> StageTranslation:
        return StageTranslation(remainder, entry, self._opset, example, self._weights.engine.has_f64)

    def _compile(self, translation: StageTranslation, notes: list[str]) -> Program:
        program, _ = compile_program(translation, notes, self._weights.engine, self._weights, self._typical, {})
        return program

    def dim_for(self, block: GraphBlock, name: str, place: int) -> Dim:
        """The Dim for an element or an axis of one of the block's tensors. Its number sets it apart from all others."""
        if (block, name, place) not in self._dims:
            short_name = name.rpartition("/")[2].partition(":")[0]
            self._dims[block, name, place] = Dim(dim_name(f"{short_name}_size{len(self._dims)}"))
        return self._dims[block, name, place]

    def varying_axes(self, block: GraphBlock, name: str, tensor: Held) -> list[int]:
        """The axes of a tensor that have a symbolic size, or have ever had another size."""
        first = self._first_shapes.setdefault((block, name, len(tensor.shape)), list(tensor.shape))
        for axis, size in enumerate(tensor.shape):
            if isinstance(tensor.dims[axis], SymbolicSize) or first[axis] != size:
                first[axis] = None
        return [axis for axis, size in enumerate(first) if size is None]


@dataclass(frozen=True)
class ModelRun:
    """One run of a model. `sizes` grows as the run goes on. See `CompiledStage.run` for `keeps_memories`."""

    stages: CompiledStages
    sizes: dict[str, int]
    keeps_memories: bool
    programs: dict[Program, dict[str, Memory]] | None = None  # if given, it gets each program with its last inputs

    def block(self, block: GraphBlock, items: Items) -> list[Item]:
        """The outputs of a block. `items` has its inputs and what it captures."""
        remainder = block.whole
        while remainder.nodes:
            stage = self.stages.stage_for(remainder, items, self.sizes)
            inputs = stage.run(self.stages.stream, items, self.sizes, self.keeps_memories)
            if stage.program is not None and self.programs is not None:
                self.programs[stage.program] = inputs
            for node in stage.steps:
                NodeStep(self, block, node, items).run()
            for name in stage.reads:
                items[name] = self._read(block, name, as_held(items[name], self.sizes).read())
            remainder = stage.rest
            items = {name: items[name] for name in remainder.live}
        return [_item(block, items, name) for name in block.outputs]

    def _read(self, block: GraphBlock, name: str, array: np.ndarray) -> Known:
        """A tensor that decides dims. Each of its integers becomes a Dim, or the negative of one, unless it is 0."""
        if array.dtype.kind not in "iu" or array.size > SMALL_TENSOR:
            return Known(array.copy(), array.dtype)
        elements: list[Size] = array.ravel().tolist()
        for place, number in enumerate(array.ravel().tolist()):
            if 0 < abs(number) < MAX_SIZE:
                dim = self.stages.dim_for(block, name, place)
                self.sizes[dim.name] = abs(number)
                elements[place] = dim if number > 0 else -dim
        return Known(simplified(np.array(elements, object).reshape(array.shape), array.dtype), array.dtype)

    def with_own_dims(self, block: GraphBlock, name: str, item: Item) -> Item:
        """An item as the block's tensor of this name. Its formulas, which may be out of date, are replaced."""
        if not isinstance(item, Held):
            return item
        dims: list[Size] = list(item.shape)
        for axis in self.stages.varying_axes(block, name, item):
            if item.shape[axis]:
                dims[axis] = dim = self.stages.dim_for(block, name, -1 - axis)
                self.sizes[dim.name] = item.shape[axis]
        return replace(item, dims=tuple(dims))


@dataclass(frozen=True)
class NodeStep:
    """A node that runs between two stages of a block, whose tensors are `items`."""

    model_run: ModelRun
    block: GraphBlock
    node: BlockNode
    items: Items

    @property
    def mover(self) -> Mover:
        return self.model_run.stages.mover

    def run(self) -> None:
        proto = self.node.proto
        inputs = [_item(self.block, self.items, name) if name else None for name in without_omitted(proto.input)]
        try:
            if self.node.kind not in STEP_FUNCTIONS:
                raise InvalidArgument("an input is a sequence or an empty optional; it must be a tensor")
            results = STEP_FUNCTIONS[self.node.kind](self, *inputs, **(self.node.options | self.node.blocks))
            if len(results) < len(without_omitted(proto.output)):
                raise InvalidArgument(f"it names {len(proto.output)} outputs, and has only {len(results)}")
        except Error as error:
            raise type(error)(f"{title_of(proto)}: {error}") from None
        keeps_formulas = self.node.kind == "If"
        for name, item in zip(proto.output, results):
            self.items[name] = item if keeps_formulas else self.model_run.with_own_dims(self.block, name, item)

    def held(self, item: Item) -> Held:
        return as_held(item, self.model_run.sizes)

    def number(self, name: str, item: Item) -> Any:
        """The one element of a tensor, which an error calls `name`."""
        array = self.held(item).read()
        if array.size != 1:
            raise InvalidArgument(f"{name} has shape {array.shape}; it must have one element")
        return array.item()

    def captured_by(self, inner: GraphBlock) -> Items:
        return {name: self.items[name] for name in inner.captured}


def _item(block: GraphBlock, items: Items, name: str) -> Item:
    if name in items:
        return items[name]
    return Known(block.constants[name], block.constants[name].dtype)
