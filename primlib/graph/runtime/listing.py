"""A program's steps as text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from primlib.graph.runtime.binding import Binding
from primlib.graph.runtime.schedule import Place, ScheduledStep, Slot
from primlib.graph.runtime.sizes import sizes_text


def binding_lines(binding: Binding) -> list[str]:
    """A line for each step of a binding, with the implementation that runs it at the binding's sizes."""
    steps = []
    for step, primitive in zip(binding.steps, binding.primitives):
        choice = replace(step.choice, implementation=primitive.impl_name, algorithm=primitive.pd.algorithm)
        steps.append(replace(step, choice=choice))
    return step_lines(steps)


def shared_launch_lines(binding: Binding) -> list[str]:
    """A line that says which steps share a launch, if any do by now. Steps count from 1."""
    if binding.replay is None or not binding.replay.shared:
        return []
    spans = ", ".join(f"{span.start + 1} to {span.stop}" for span in binding.replay.shared)
    where = f" at {sizes_text(binding.sizes)}" if binding.sizes else ""
    return [f"steps that share a launch{where}: {spans}"]


def step_lines(steps: Sequence[ScheduledStep]) -> list[str]:
    """A line for each step, such as `t1 8x4:f32:ab = Matmul(src='x', weights=c0)  # cpu:matmul:ref in 'head'`.

    Temporaries are t0, t1 and so on, so a step that runs in place has one name on both sides. Constants start with c.
    """
    numbers: dict[Slot, int] = {}
    return [_line(step, numbers) for step in steps]


def _line(step: ScheduledStep, numbers: dict[Slot, int]) -> str:
    choice = step.choice
    arguments = [choice.algorithm] if choice.algorithm else []
    for name, place in step.places.items():
        if name not in step.outputs and name != "scratchpad":
            arguments.append(f"{name}={_place_text(place, numbers)}")
    results = [f"{_place_text(step.places[name], numbers)} {step.places[name].desc}" for name in step.outputs]
    parts = choice.attr.prologue, choice.op, *choice.attr.post_ops
    kind = "+".join(type(part).__name__ for part in parts if part is not None)
    scope = f" in {step.scope!r}" if step.scope else ""
    return f"{', '.join(results)} = {kind}({', '.join(arguments)})  # {choice.implementation}{scope}"


def _place_text(place: Place, numbers: dict[Slot, int]) -> str:
    """The slot's name and the offset in bytes. `numbers` numbers temporaries and constants as they first appear."""
    slot = place.slot
    if slot.kind in ("temporary", "constant"):
        name = f"{slot.kind[0]}{numbers.setdefault(slot, len(numbers))}"
    elif slot.kind == "number":
        name = f"[{slot.name}]"
    else:
        name = repr(slot.name)
    if isinstance(place.offset, int):
        return f"{name}+{place.offset}" if place.offset else name
    return f"{name}+[{place.offset}]"
