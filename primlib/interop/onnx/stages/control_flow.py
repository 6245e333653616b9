"""If, Loop and Scan. Tensors stay on the device, and only conditions and trip counts are read."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, check_int
from primlib.interop.onnx.stages.block import GraphBlock
from primlib.interop.onnx.stages.held import Held, Item, Known
from primlib.interop.onnx.stages.run import NodeStep, step
from primlib.interop.onnx.types import TYPES, numpy_type
from primlib.primitives.axis import axis_in_rank


@step("If")
def branch(step: NodeStep, condition: Item, *, then_branch: GraphBlock, else_branch: GraphBlock) -> list[Item]:
    taken = then_branch if step.number("the condition", condition) else else_branch
    return step.model_run.block(taken, step.captured_by(taken))


@step("Loop")
def loop(step: NodeStep, limit: Item = None, condition: Item = None, *initial: Item, body: GraphBlock) -> list[Item]:
    if len(body.inputs) != 2 + len(initial) or len(body.outputs) < 1 + len(initial):
        raise InvalidArgument(f"it carries {len(initial)} values; its body must take 2 more, and give at least 1 more")
    trips = itertools.count() if limit is None else range(step.number("the trip count", limit))
    ignores_condition = condition is None and limit is not None
    counter_shape, condition_shape = ([1] * len(_declared_shape(value)) for value in body.graph.input[:2])
    still_true = Known(np.ones(condition_shape, bool), np.dtype(bool))
    carried = [_varying(step, item) for item in initial]
    collected: list[list[Held]] = [[] for _ in body.outputs[1 + len(carried) :]]
    for trip in trips:
        if not ignores_condition and condition is not None and not step.number("the condition", condition):
            break
        counter = Held.of_array(np.full(counter_shape, trip, np.int64))
        condition, *results = _iterate(step, body, [counter, still_true, *carried])
        carried = results[: len(carried)]
        for parts, result in zip(collected, results[len(carried) :]):
            parts.append(step.held(result))
    declared = body.graph.output[1 + len(carried) :]
    stacks = [_stacked(step, parts, 0) if parts else _no_trips(value) for parts, value in zip(collected, declared)]
    return [*carried, *stacks]


@step("Scan")
def scan(
    step: NodeStep, *inputs: Item, body: GraphBlock, num_scan_inputs: int, scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (), scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Item]:  # fmt: skip
    states = len(inputs) - check_int("num_scan_inputs", num_scan_inputs, 1, len(inputs))
    if len(body.inputs) != len(inputs) or len(body.outputs) < states:
        raise InvalidArgument(f"its body must take {len(inputs)} inputs, and give at least its {states} states")
    carried: list[Any] = [step.held(item) for item in inputs[:states]]
    scanned = [step.held(item) for item in inputs[states:]]
    given_axes = _for_each("scan_input_axes", scan_input_axes, len(scanned))
    axes = [axis_in_rank(axis, len(x.shape), "an axis") for x, axis in zip(scanned, given_axes)]
    length, *other_lengths = {x.shape[axis] for x, axis in zip(scanned, axes)}
    if other_lengths:
        raise InvalidArgument(f"its inputs have the lengths {[length, *other_lengths]}; they must agree")
    directions = _for_each("scan_input_directions", scan_input_directions, len(scanned))
    slices = [_slices(step, *each) for each in zip(scanned, axes, directions)]

    collected: list[list[Held]] = [[] for _ in body.outputs[states:]]
    for elements in zip(*slices):
        results = _iterate(step, body, [*carried, *elements])
        carried = results[:states] if length else carried
        for parts, result in zip(collected, results[states:]):
            parts.append(step.held(result))

    stacks = []
    axes = _for_each("scan_output_axes", scan_output_axes, len(collected))
    directions = _for_each("scan_output_directions", scan_output_directions, len(collected))
    for parts, axis, is_backwards in zip(collected, axes, directions):
        axis = axis_in_rank(axis, len(parts[0].shape) + 1, "an axis")
        stack = _stacked(step, parts[::-1] if is_backwards else parts, axis)
        stacks.append(stack if length else step.mover.split(stack, axis, [0])[0])
    return [*carried, *stacks]


def _iterate(step: NodeStep, body: GraphBlock, inputs: Sequence[Item]) -> list[Item]:
    """Run the body once. Its results must outlast the next trip, so they get memories of their own."""
    model_run = replace(step.model_run, keeps_memories=False)
    items = {name: model_run.with_own_dims(body, name, item) for name, item in zip(body.inputs, inputs)}
    return [_varying(step, item) for item in model_run.block(body, step.captured_by(body) | items)]


def _varying(step: NodeStep, item: Item) -> Item:
    """The item in a form that lets its values change from trip to trip, without a new stage."""
    return step.held(item) if isinstance(item, Known) else item


def _slices(step: NodeStep, x: Held, axis: int, is_backwards: int) -> list[Held]:
    """What a Scan gives its body of x. For an empty axis it is one slice of zeros, to learn the results' shapes."""
    if not x.shape[axis]:
        return [Held.of_array(np.zeros(x.shape[:axis] + x.shape[axis + 1 :], x.dtype))]
    parts = [part.without_axis(axis) for part in step.mover.split(x, axis, [1] * x.shape[axis])]
    return parts[::-1] if is_backwards else parts


def _stacked(step: NodeStep, parts: Sequence[Held], axis: int) -> Held:
    return step.mover.join([part.with_axis(axis) for part in parts], axis)


def _no_trips(value: Any) -> Held:
    """What a Loop collects of one of its body's outputs in no trips."""
    element_type = value.type.tensor_type.elem_type
    dtype = numpy_type(element_type) if element_type in TYPES else np.float32
    return Held.of_array(np.zeros([0, *_declared_shape(value)], dtype))


def _declared_shape(value: Any) -> list[int]:
    return [max(0, dim.dim_value) for dim in value.type.tensor_type.shape.dim]


def _for_each(name: str, values: Sequence[int], count: int) -> list[int]:
    """An attribute that has a number for each of some tensors, which is 0 by default."""
    if values and len(values) != count:
        raise InvalidArgument(f"{name} is {list(values)}; it must have {count} numbers")
    return list(values) or [0] * count
