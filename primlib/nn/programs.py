"""The programs of a network or a trainer. One serves every batch size, wherever the model allows that."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from primlib.dims import Dim, Size
from primlib.graph import Graph, Program
from primlib.graph.cache import ShapeCache

BATCH = Dim("batch")
MAX_PROGRAMS = 8  # that stay compiled; only a model that needs a fixed batch size has so many


class BatchPrograms:
    """Traces a model with `BATCH` as its batch size.

    A user's layer may need that size as a Python number. The model then gets a program for each batch size, whose
    listing says why. The parameters are state that all programs share, so they are held once either way.
    """

    def __init__(self) -> None:
        self._for_any_batch = ShapeCache[Program | str](MAX_PROGRAMS)  # a program, or the reason why there is none
        self._for_one_batch = ShapeCache[Program](MAX_PROGRAMS)

    def get(
        self, purpose: Hashable, batch: int, trace: Callable[[Size], Graph], compile: Callable[[Graph], Program]
    ) -> Program:
        """The program for a `purpose`, such as training, that takes this batch size. `trace` builds its graph."""

        def for_any_batch() -> Program | str:
            try:
                graph = trace(BATCH)
            except Exception as error:  # a layer may do anything with a size; a real fault recurs at the fixed one
                return " ".join(str(error).split())
            return compile(graph)

        def for_this_batch() -> Program:
            program = compile(trace(batch))
            program.notes.append(f"the batch is fixed at {batch}, because with a Dim in its place: {general}")
            return program

        general = self._for_any_batch.get(purpose, for_any_batch)
        if isinstance(general, Program):
            return general
        return self._for_one_batch.get((purpose, batch), for_this_batch)
