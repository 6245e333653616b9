"""Blocks that can be one: results written straight to their outputs and state, and steps that run in place."""

from __future__ import annotations

from dataclasses import replace

from primlib.graph.runtime.steps import Block, Place, Step, lifetimes


def write_through(steps: list[Step], deliveries: list[Step]) -> list[Step]:
    """`steps`, then those of the final copies to outputs and state that the steps cannot do themselves."""
    spans, merged = lifetimes(steps), {}
    for delivery in deliveries:
        (block, desc, offset), target = delivery.places["src"], delivery.places["dst"]
        fills_target = (desc, offset, block.desc.nbytes) == (target.desc, 0, target.desc.nbytes)
        if block.kind == "temporary" and block not in merged and fills_target:
            written, last_read = spans[block][0], spans.get(target.block, (-1, -1))[1]
            if last_read < written or (last_read == written and _overwritable(steps[written], block) == target):
                merged[block] = target.block
    return _merge([*steps, *deliveries], merged)


def run_in_place(steps: list[Step]) -> list[Step]:
    """Let each result take the place of a temporary that its step is the last to read."""
    spans, merged = lifetimes(steps), dict[Block, Block]()
    for number, step in enumerate(steps):
        for block in (step.places[name].block for name in step.outputs):
            place = _overwritable(step, block) if block.kind == "temporary" and spans[block][0] == number else None
            if place and place.block.kind == "temporary" and spans[place.block][1] == number:
                merged[block] = merged.get(place.block, place.block)
    return _merge(steps, merged)


def _overwritable(step: Step, block: Block) -> Place | None:
    """The input that the step's output in `block` may replace."""
    for output in step.pd.op.outputs:
        place = step.places.get("src" if step.is_copy else output.in_place or "")
        if place and step.places[output.name] == (block, place.desc, 0) and not place.offset:
            is_alone = sum(other.block is place.block for other in step.places.values()) == 1
            return place if is_alone and place.desc.nbytes == place.block.desc.nbytes else None
    return None


def _merge(steps: list[Step], merged: dict[Block, Block]) -> list[Step]:
    result = []
    for step in steps:
        places = {name: at._replace(block=merged.get(at.block, at.block)) for name, at in step.places.items()}
        if not (step.is_copy and places["src"] == places["dst"]):
            result.append(replace(step, places=places))
    return result
