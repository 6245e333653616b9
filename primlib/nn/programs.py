"""The programs of a network or a trainer. One serves every batch size, wherever the model allows that."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from primlib.dims import Dim, Size
from primlib.errors import InvalidArgument
from primlib.graph import Graph, Program
from primlib.graph.cache import ShapeCache

BATCH = Dim("batch")
MAX_PROGRAMS = 8  # that stay compiled; only a model that needs a fixed batch size has so many


class BatchPrograms:
    """Traces a model with `BATCH` as its batch size, if all its `parts`, the layers and the loss, are built in.

    A user's `forward` gets that size as an int, because a test such as `x.dims[0] == 1` would be silently false for a
    Dim. The model then has a program for each batch size, whose listing says why. The parameters are state that all
    programs share, so they are held once either way.
    """

    def __init__(self, parts: Iterable[Any]) -> None:
        self._users_classes = sorted({type(part).__name__ for part in parts if not _has_built_in_forward(part)})
        self._for_any_batch = ShapeCache[Program | str](MAX_PROGRAMS)  # a program, or the reason why there is none
        self._for_one_batch = ShapeCache[Program](MAX_PROGRAMS)

    def get(
        self, purpose: Hashable, batch: int, trace: Callable[[Size], Graph], compile: Callable[[Graph], Program]
    ) -> Program:
        """The program for a `purpose`, such as training, that takes this batch size. `trace` builds its graph."""

        def for_any_batch() -> Program | str:
            if self._users_classes:
                return f"the forward of {', '.join(self._users_classes)} may use it as a number"
            try:
                graph = trace(BATCH)
            except InvalidArgument as error:  # a fault of the model itself recurs at the fixed size
                return f"with a Dim in its place: {error}"
            return compile(graph)

        def for_this_batch() -> Program:
            program = compile(trace(batch))
            program.notes.append(f"the batch is fixed at {batch}, because {general}")
            return program

        general = self._for_any_batch.get(purpose, for_any_batch)
        if isinstance(general, Program):
            return general
        return self._for_one_batch.get((purpose, batch), for_this_batch)


def _has_built_in_forward(part: Any) -> bool:
    """Whether the code of `forward` is in this package. A decorator copies `__module__`, but not the globals."""
    return getattr(part.forward, "__globals__", {}).get("__package__") == __package__
