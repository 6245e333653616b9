"""Slots that can be one: results that are written straight to their outputs and state, and steps that run in place.

Places are compared symbolically, so what is merged here is safe at every size.
"""

from __future__ import annotations

from dataclasses import replace

from primlib.graph.runtime.residuals import as_sum
from primlib.graph.runtime.schedule import Place, ScheduledStep, Slot, lifetimes


def write_through(steps: list[ScheduledStep], output_copies: list[ScheduledStep]) -> list[ScheduledStep]:
    """`steps`, and then those of the final copies to outputs and state that the steps cannot do themselves."""
    spans = lifetimes(steps)
    merged: dict[Slot, Slot] = {}
    for copy in output_copies:
        source = copy.places["src"]
        target = copy.places["dst"]
        if source.slot.kind != "temporary" or source.slot in merged:
            continue
        if source.desc != target.desc or not source.fills_slot:
            continue
        # A state's old contents must have been read for the last time before the result is written over them.
        written = spans[source.slot].first
        last_read = spans[target.slot].last if target.slot in spans else -1
        if last_read < written or (last_read == written and _overwritable(steps[written], source.slot) == target):
            merged[source.slot] = target.slot
    return _with_merged_slots([*steps, *output_copies], merged)


def run_in_place(steps: list[ScheduledStep]) -> list[ScheduledStep]:
    """Let each result take the place of a temporary that its step is the last to read."""
    spans = lifetimes(steps)
    merged: dict[Slot, Slot] = {}
    for number, step in enumerate(steps):
        for name in step.outputs:
            slot = step.places[name].slot
            if slot.kind != "temporary" or spans[slot].first != number:
                continue
            dying = _overwritable(step, slot)
            if dying and dying.slot.kind == "temporary" and spans[dying.slot].last == number:
                merged[slot] = merged.get(dying.slot, dying.slot)
    return _with_merged_slots(steps, merged)


def add_into_residuals(steps: list[ScheduledStep]) -> list[ScheduledStep]:
    """Let each convolution add into a temporary residual that it is the last to read. That saves a pass over memory."""
    spans = lifetimes(steps)
    merged: dict[Slot, Slot] = {}
    result = list(steps)
    for number, step in enumerate(steps):
        summing = as_sum(step)
        if summing is None:
            continue
        [name] = step.choice.attr.operands
        residual, dst = step.places[name], step.places["dst"]
        are_temporaries = residual.slot.kind == dst.slot.kind == "temporary"
        take_turns = spans[residual.slot].last == spans[dst.slot].first == number
        if are_temporaries and take_turns and _lies_as(step, residual, dst):
            merged[dst.slot] = merged.get(residual.slot, residual.slot)
            result[number] = summing
    return _with_merged_slots(result, merged)


def _overwritable(step: ScheduledStep, slot: Slot) -> Place | None:
    """The input that the step's output in `slot` may replace."""
    for output in step.choice.op.outputs:
        name = "src" if step.is_copy else output.in_place
        source = step.places.get(name) if name else None
        if source and step.places[output.name].slot is slot and _lies_as(step, source, step.places[output.name]):
            return source
    return None


def _lies_as(step: ScheduledStep, source: Place, output: Place) -> bool:
    """Whether an input lies exactly as the output does, fills its own slot, and is the only argument in that slot."""
    is_alone = sum(place.slot is source.slot for place in step.places.values()) == 1
    return output == Place(output.slot, source.desc, 0) and is_alone and source.fills_slot


def _with_merged_slots(steps: list[ScheduledStep], merged: dict[Slot, Slot]) -> list[ScheduledStep]:
    """The steps with some slots replaced by others, and without the copies that then have nothing to do."""
    result = []
    for step in steps:
        places = {name: place._replace(slot=merged.get(place.slot, place.slot)) for name, place in step.places.items()}
        if not (step.is_copy and places["src"] == places["dst"]):
            result.append(replace(step, places=places))
    return result
