"""A schedule as JSON data, for the cache of programs. Decoding builds only ops, descriptors and formulas."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from primlib import codec
from primlib.graph.ir import Graph
from primlib.graph.runtime.schedule import PinnedChoice, Place, Schedule, ScheduledStep, SizeFormula, Slot
from primlib.planning.dispatch import PrimitiveDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

Planned = Mapping[PinnedChoice, PrimitiveDesc]


class RestoredSchedule(NamedTuple):
    """What a runner takes in place of lowering a graph and packing its constants."""

    schedule: Schedule
    constants: Mapping[str, Memory]
    planned: Planned
    make_graph: Callable[[], Graph]  # for sizes that need another schedule


class _DistinctItems:
    """Holds each distinct item once, as layers repeat. The rest of the data refers to an item by its number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, item: Any) -> int:
        return self._numbers.setdefault(json.dumps(codec.encode(item)), len(self._numbers))

    def items(self) -> list[Any]:
        return [json.loads(text) for text in self._numbers]


def encode_schedule(schedule: Schedule, planned: Planned) -> dict[str, Any]:
    """The schedule, and the problems that lowering chose the descriptors in `planned` for."""
    table = _DistinctItems()
    slots: dict[Slot, int] = {}

    def choice_number(choice: PinnedChoice) -> int:
        return table.number([choice.op, choice.attr, choice.implementation, choice.is_generic, choice.algorithm])

    steps = []
    for step in schedule.steps:
        places = {}
        for name, (slot, desc, offset) in step.places.items():
            places[name] = [slots.setdefault(slot, len(slots)), table.number(desc), table.number(offset)]
        steps.append([choice_number(step.choice), places, step.scope, step.is_copy])
    return {
        "steps": steps,
        "slots": [[table.number(slot.desc), slot.kind, slot.name] for slot in slots],
        "planned": [[choice_number(choice), table.number([pd.op, pd.attr])] for choice, pd in planned.items()],
        "numbers": table.number(schedule.numbers),
        "symbolic_slices": table.number(schedule.symbolic_slices),
        "table": table.items(),
    }


def decode_schedule(data: Mapping[str, Any], engine: Engine, namespaces: Sequence[object]) -> tuple[Schedule, Planned]:
    """What `encode_schedule` gave this data for. The classes of ops and packings are found in the `namespaces`."""
    table = codec.decode(data["table"], *namespaces)
    slots = [Slot(table[desc], kind, name) for desc, kind, name in data["slots"]]
    choices = {number: PinnedChoice(*table[number]) for number, *_ in [*data["steps"], *data["planned"]]}
    steps = []
    for choice, encoded_places, scope, is_copy in data["steps"]:
        places = {}
        for name, (slot, desc, offset) in encoded_places.items():
            places[name] = Place(slots[slot], table[desc], table[offset])
        steps.append(ScheduledStep(choices[choice], places, scope, is_copy))
    numbers = {name: SizeFormula(*parts) for name, parts in table[data["numbers"]].items()}
    planned = {choices[choice]: PrimitiveDesc(engine, *table[problem]) for choice, problem in data["planned"]}
    return Schedule(tuple(steps), numbers, table[data["symbolic_slices"]]), planned
