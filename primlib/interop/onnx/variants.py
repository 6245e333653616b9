"""A variant is a model's program for a family of input shapes. Most models need only one, for all their sizes."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from primlib.dims import Dim, Size, evaluate, solve, substitute
from primlib.errors import InvalidArgument
from primlib.graph import Program, Weights
from primlib.graph.runtime.sizes import typical_sizes
from primlib.interop.onnx.assumptions import NarrowedDim, condition_text
from primlib.interop.onnx.inputs import IndexLimit
from primlib.primitives.conv import ConvForward
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

if TYPE_CHECKING:  # a warm start does not import it
    from primlib.interop.onnx.translation import NodeTranslation, Translation

Arrays = Mapping[str, np.ndarray]
InputDims = Mapping[str, tuple[Size, ...]]  # by the name of the input
Translate = Callable[[InputDims, Mapping[str, int]], "Translation"]  # from the inputs' dims and an example of sizes


@dataclass(frozen=True, eq=False)
class Variant:
    """`program` serves the inputs that fit `dims`, meet the `conditions`, and have the values in `shaping`."""

    program: Program
    dims: InputDims
    conditions: tuple[Size, ...]  # each must be at least 0
    shaping: Mapping[str, tuple[Any, bytes]]  # the shape and the bytes of the inputs whose values decide dims
    known_outputs: Arrays  # those that the host computed, which may be size arrays
    index_limits: tuple[IndexLimit, ...]
    example: Mapping[str, int]  # the sizes that it was translated with
    is_general: bool = False  # whether any other inputs that it serves would have led to the same program
    _last_answer: dict[Any, dict[str, int] | None] = field(default_factory=dict, init=False)  # by the inputs' shapes

    def sizes_for(self, arrays: Arrays) -> dict[str, int] | None:
        """The size of each Dim for these inputs, or None if the variant does not serve them."""
        if self.shaping or arrays.keys() != self.dims.keys():
            return served_sizes(self.dims, self.conditions, self.shaping, arrays)
        shapes = tuple(arrays[name].shape for name in self.dims)
        sizes = self._last_answer.get(shapes)
        if sizes is None:
            sizes = served_sizes(self.dims, self.conditions, self.shaping, arrays)
            self._last_answer.clear()
            self._last_answer[shapes] = sizes
        return None if sizes is None else dict(sizes)

    def has_values(self, arrays: Arrays, names: Iterable[str]) -> bool:
        """Whether the variant was compiled for the values that the named shaping inputs have in `arrays`."""
        return all(self.shaping[name] == _contents(arrays[name]) for name in names)


def served_sizes(
    dims: InputDims, conditions: Iterable[Size], shaping: Mapping[str, tuple[Any, bytes]], arrays: Arrays
) -> dict[str, int] | None:
    """`Variant.sizes_for`, for a variant with these fields."""
    if arrays.keys() != dims.keys() | shaping.keys():
        return None
    if any(_contents(arrays[name]) != values for name, values in shaping.items()):
        return None
    try:
        sizes = solve(dims, {name: arrays[name].shape for name in dims})
    except InvalidArgument:
        return None
    if 0 in sizes.values() or not _all_hold(conditions, sizes):
        return None
    return sizes


def dim_name(name: str) -> str:
    """The identifier that a dim of the model has as a Dim: `past_length_1` for "past length + 1"."""
    words = re.sub(r"[^0-9A-Za-z_]+", "_", name)
    return words if words.isidentifier() and words != "None" else f"_{words}"


def general_dims(declared: Mapping[str, tuple[int | str, ...]], chosen: Mapping[str, Dim], arrays: Arrays) -> InputDims:
    """The inputs' dims with a Dim for each name. `chosen` has the Dims that the user gave for some of the names.

    A name is only a hint in ONNX. So a dim gets a Dim of its own if the arrays give its name two sizes.
    """
    seen: dict[str, tuple[Dim, int]] = {}

    def size_of(label: int | str, size: int, place: str) -> Size:
        if isinstance(label, int) or size == 0:
            return size
        dim = chosen.get(label) or Dim(dim_name(place if label == "?" else label))
        while seen.setdefault(dim.name, (dim, size)) != (dim, size):
            dim = Dim(f"{dim.name}_", dim.max, dim.multiple_of)
        return dim

    dims = {}
    for name, labels in declared.items():
        shape = arrays[name].shape
        dims[name] = tuple(size_of(label, shape[axis], f"{name}_{axis}") for axis, label in enumerate(labels))
    return dims


def translate_narrowing(translate: Translate, dims: InputDims, arrays: Arrays) -> tuple[Translation, list[str]]:
    """The translation for the widest family of shapes around those of `arrays`, and a note on each narrowed Dim."""
    example: dict[str, int] = {}
    for name, sizes in dims.items():
        example |= {dim.name: size for dim, size in zip(sizes, arrays[name].shape) if isinstance(dim, Dim)}
    notes: list[str] = []
    while True:
        try:
            return translate(dims, example), notes
        except NarrowedDim as narrowed:
            notes.append(str(narrowed))
            change = {narrowed.dim.name: narrowed.size}
            dims = {name: tuple(substitute(size, change) for size in sizes) for name, sizes in dims.items()}


def compile_variant(
    translation: Translation, notes: list[str], engine: Engine, weights: Weights | None, typical: Mapping[str, int],
    state: Mapping[str, Memory],
) -> Variant:  # fmt: skip
    """Compile the translation of a whole model. See `compile_program`."""
    program, follows_example = compile_program(translation, notes, engine, weights, typical, state)
    return Variant(
        program,
        {name: value.dims for name, value in translation.graph.inputs.items()},
        tuple(translation.assumptions.conditions),
        {name: _contents(array) for name, array in translation.shaping.items()},
        translation.known_outputs,
        tuple(translation.index_limits),
        translation.assumptions.example,
        is_general=not (notes or translation.shaping or follows_example),
    )


def compile_program(
    translation: NodeTranslation, notes: list[str], engine: Engine, weights: Weights | None, typical: Mapping[str, int],
    state: Mapping[str, Memory],
) -> tuple[Program, bool]:  # fmt: skip
    """The translation's program, and whether its implementations were chosen for the sizes of the example.

    `typical` has the sizes that the user wants them chosen for, if any. `state` has the memories of a cache that the
    model's programs share.
    """
    graph = translation.graph
    conditions = translation.assumptions.conditions
    at_hand = {dim.name: translation.assumptions.example[dim.name] for dim in graph.input_dims}
    # A product's weights suit all sizes, but whether a convolution's are packed for Winograd depends on them.
    has_convolutions = any(isinstance(node.op, ConvForward) for node in graph.nodes)
    preferred = dict(at_hand) if has_convolutions else typical_sizes(graph, {})
    preferred |= {name: size for name, size in typical.items() if name in at_hand}
    follows_example = has_convolutions and not at_hand.keys() <= typical.keys()
    compile_for = functools.partial(graph.compile, engine, weights=weights, state=state, excess_precision=True)
    try:
        is_served = _all_hold(conditions, preferred)
        follows_example |= not is_served
        program = compile_for(typical=preferred if is_served else at_hand)
    except InvalidArgument:
        if preferred == at_hand:
            raise
        follows_example = True
        program = compile_for(typical=at_hand)
    program.notes += notes
    program.notes += [f"{condition_text(size)} for {operator}" for size, operator in conditions.items()]
    return program, follows_example


def _contents(array: np.ndarray) -> tuple[Any, bytes]:
    return array.shape, array.tobytes()


def _all_hold(conditions: Iterable[Size], sizes: Mapping[str, int]) -> bool:
    return all(evaluate(condition, sizes) >= 0 for condition in conditions)
