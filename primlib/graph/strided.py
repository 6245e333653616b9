"""Programs over another library's tensors, which come with strides of their own and may be updated in place.

A `Program` owns its state, takes row-major memories, and checks all that it is given. A `StridedProgram` is for a front
end that has made those checks itself: each run brings the bytes of every input, output and state.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from primlib.errors import Unimplemented
from primlib.graph.ir import Graph
from primlib.graph.passes import integers
from primlib.graph.passes.pipeline import run_passes
from primlib.graph.runtime.binding import Memories, MemoryKey
from primlib.graph.runtime.listing import step_lines
from primlib.graph.runtime.runner import Runner
from primlib.graph.runtime.schedule import PortDescs, Sizes
from primlib.graph.runtime.storage import GrowingBuffers
from primlib.graph.runtime.weights import Weights
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.runtime.threads import unlock_in_forks

Borrow = Callable[[MemoryKey, int], Memory]  # gives a memory of so many bytes


class SharedArena:
    """The temporaries of programs that take turns on one stream, so that all need no more than the largest."""

    def __init__(self, stream: Stream) -> None:
        runners: weakref.WeakSet[Runner] = weakref.WeakSet()

        def release_all() -> None:
            for runner in runners:
                runner.release()

        self.stream = stream
        self.lock = threading.RLock()
        unlock_in_forks(self)
        self._runners = runners
        self._buffers = GrowingBuffers(stream.engine, release_all)

    def serve(self, runner: Runner) -> None:
        """Let the runner use this arena in place of its own."""
        with self.lock:
            runner.arena = self._buffers
            self._runners.add(runner)


class StridedProgram:
    """A graph, compiled for the engine of `arena`. The graph is rewritten, so the caller must not use it again.

    `port_descs` has a descriptor for each input, output and state. An output of layout "any" stays in the layout in
    which it is computed. `typical` has a size for each Dim. With `exact`, each set of sizes gets kernels of its own.
    """

    def __init__(
        self,
        graph: Graph,
        port_descs: PortDescs,
        arena: SharedArena,
        weights: Weights,
        typical: Sizes,
        exact: bool = False,
    ) -> None:
        if integers.make_exact(graph, weights.engine):
            raise Unimplemented(f"without f64, {weights.engine.name} cannot compute a formula on s32 exactly")
        run_passes(graph, excess_precision=True)
        self._runner = Runner(graph, weights, {}, typical, exact=exact, port_descs=port_descs)
        self._arena = arena
        arena.serve(self._runner)

    @property
    def port_descs(self) -> PortDescs:
        """The descriptor of each input, output and state, with a layout in place of each "any"."""
        return self._runner.port_descs

    def plan(self, sizes: Sizes) -> None:
        """Plan a run at these sizes. It raises if the graph makes no sense at them."""
        with self._arena.lock:
            self._runner.binding(sizes)

    def run(self, sizes: Sizes, memories: Memories, wait: bool, borrow: Borrow | None = None) -> None:
        """Run on memories that start where the tensors start, whatever their own descriptors are.

        A run is cheapest if it is given the same `Memory` objects as the last. `borrow` gives it the memories for its
        temporaries, in place of the arena's.
        """
        runner = self._runner
        arena = self._arena
        with arena.lock:
            binding = runner.binding(sizes)
            runner.deferred.start(arena.lock)
            if borrow is None:
                replay = runner.calls(binding, memories)
            else:
                binding.adopt_winners()
                needed = {("temporary", number): nbytes for number, nbytes in enumerate(binding.arena.buffers)}
                replay = binding.calls_on({**memories, **{key: borrow(key, nbytes) for key, nbytes in needed.items()}})
            try:
                runner.run(arena.stream, binding, replay, may_wait=wait)
            finally:
                if wait:
                    arena.stream.wait()

    def __str__(self) -> str:
        """The listing: a line for each step."""
        return "\n".join(step_lines(self._runner.schedule.steps))
