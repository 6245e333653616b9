"""Sequences and optionals. A sequence is a list of tensors, and an optional is what it holds, or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, check_int
from primlib.interop.onnx.stages.held import Held, Item, Known
from primlib.interop.onnx.stages.run import NodeStep, step
from primlib.primitives.axis import axis_in_rank


def _sequence(item: Item) -> list[Held]:
    if not isinstance(item, list):
        raise InvalidArgument("its first input must be a sequence")
    return item


def _position(step: NodeStep, position: Item, length: int, highest: int) -> int:
    number = check_int("position", step.number("position", position), -length, highest)
    return number + length if number < 0 else number


def _of_one_type(tensors: list[Held]) -> list[Held]:
    types = {tensor.dtype.name for tensor in tensors}
    if len(types) > 1:
        raise InvalidArgument(f"the tensors are {' and '.join(sorted(types))}; those of a sequence must have one type")
    return tensors


@step("Identity")
def identity(step: NodeStep, item: Item) -> list[Item]:
    return [item]


@step("SequenceEmpty")
def empty(step: NodeStep, *, dtype: int = 1) -> list[Item]:
    return [[]]


@step("SequenceConstruct")
def construct(step: NodeStep, *tensors: Item) -> list[Item]:
    return [_of_one_type([step.held(tensor) for tensor in tensors])]


@step("SequenceLength")
def length(step: NodeStep, sequence: Item) -> list[Item]:
    return [Held.of_array(np.array(len(_sequence(sequence)), np.int64))]


@step("SequenceAt")
def element(step: NodeStep, sequence: Item, position: Item) -> list[Item]:
    tensors = _sequence(sequence)
    return [tensors[_position(step, position, len(tensors), len(tensors) - 1)]]


@step("SequenceInsert")
def insert(step: NodeStep, sequence: Item, tensor: Item, position: Item = None) -> list[Item]:
    tensors = _sequence(sequence)
    place = len(tensors) if position is None else _position(step, position, len(tensors), len(tensors))
    new = step.held(tensor)
    _of_one_type([*tensors[:1], new])
    return [[*tensors[:place], new, *tensors[place:]]]


@step("SequenceErase")
def erase(step: NodeStep, sequence: Item, position: Item = None) -> list[Item]:
    tensors = _sequence(sequence)
    if not tensors:
        raise InvalidArgument("the sequence is empty; it must have a tensor to erase")
    place = len(tensors) - 1 if position is None else _position(step, position, len(tensors), len(tensors) - 1)
    return [tensors[:place] + tensors[place + 1 :]]


@step("ConcatFromSequence")
def concat(step: NodeStep, sequence: Item, *, axis: int, new_axis: int = 0) -> list[Item]:
    tensors = _sequence(sequence)
    if not tensors:
        raise InvalidArgument("the sequence is empty; it must have a tensor to join")
    axis = axis_in_rank(axis, len(tensors[0].shape) + bool(new_axis))
    return [step.mover.join([tensor.with_axis(axis) for tensor in tensors] if new_axis else tensors, axis)]


@step("SplitToSequence")
def split(step: NodeStep, tensor: Item, given: Item = None, *, axis: int = 0, keepdims: int = 1) -> list[Item]:
    whole = step.held(tensor)
    axis = axis_in_rank(axis, len(whole.shape))
    size = whole.shape[axis]
    lengths = 1 if given is None else step.held(given).read().tolist()
    if not isinstance(lengths, list):  # the last part may be short
        lengths = [min(lengths, size - start) for start in range(0, size, check_int("split", lengths, 1))]
    if sum(check_int("a length in split", length, 0) for length in lengths) != size:
        raise InvalidArgument(f"split is {lengths}; it must add up to {size}")
    parts = step.mover.split(whole, axis, lengths)
    return [[part.without_axis(axis) for part in parts] if given is None and not keepdims else parts]


@step("Optional")
def optional(step: NodeStep, item: Item = None, *, type: Any = None) -> list[Item]:
    return [item]


@step("OptionalHasElement")
def has_element(step: NodeStep, item: Item = None) -> list[Item]:
    return [Known(np.array(item is not None), np.dtype(bool))]


@step("OptionalGetElement")
def get_element(step: NodeStep, item: Item) -> list[Item]:
    if item is None:
        raise InvalidArgument("the optional is empty; it must hold a value")
    return [item]
