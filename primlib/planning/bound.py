"""Bound calls: primitives with their memories, checked once and then enqueued many times.

`Primitive.execute` checks its arguments and hands them to the driver on every call. On a CPU device, that time in
Python is taken from the kernels. A bound call keeps kernel objects whose arguments are already set, so a replay costs
one call of the driver for each kernel.
"""

from __future__ import annotations

from collections.abc import Iterable
from types import MappingProxyType

from primlib.errors import check_type
from primlib.planning.arguments import Memories
from primlib.planning.primitive import Primitive
from primlib.runtime.backend import BoundExecutable
from primlib.runtime.memory import Memory
from primlib.runtime.scratch import SCRATCHPAD
from primlib.runtime.stream import Stream


class BoundCall:
    """A primitive and the memories that `execute` would take. One thread at a time may use it.

    A primitive that needs scratch is replayed only if `memories` has a "scratchpad". Without one it uses the stream's.
    """

    def __init__(self, primitive: Primitive, memories: Memories) -> None:
        self.primitive = check_type("primitive", primitive, Primitive)
        self._backend = primitive.pd.engine.backend
        self._sized = primitive  # the one that runs, which differs if the primitive has run-time dims
        self._has_run = False
        self._bound: BoundExecutable | None = None
        self._adopt(dict(memories))

    @property
    def memories(self) -> Memories:
        return MappingProxyType(self._memories)

    @property
    def bound(self) -> BoundExecutable | None:
        """The back end's side of the call, once it is set up for replay."""
        return self._bound

    def rebind(self, memories: Memories) -> None:
        """Put these memories in place of those of the same names. After an error, the call is as it was."""
        own = self._memories
        changed = [name for name, memory in memories.items() if name not in own or own[name] is not memory]
        if not changed:
            return
        self._adopt({**own, **memories})
        if self._bound is not None and not self._bound.rebind(self._memories, changed):
            self._bound = None

    def enqueue(self, stream: Stream) -> None:
        """Enqueue the call on any stream of the primitive's engine, without waiting."""
        enqueue_all(stream, (self,))

    def _adopt(self, memories: dict[str, Memory]) -> None:
        arguments = dict(memories)
        scratchpad = None
        if SCRATCHPAD in arguments:
            scratchpad = check_type(SCRATCHPAD, arguments.pop(SCRATCHPAD), Memory)
        sized = self.primitive.sized_for(arguments)
        sized.checker.check_memories(arguments, scratchpad)
        if sized is not self._sized:
            self._sized = sized
            self._has_run = False
            self._bound = None
        self._memories = memories
        self._arguments = arguments
        self._scratchpad = scratchpad

    def _bind(self) -> BoundExecutable | None:
        """Set the kernels up for replay. The first run is never a replay, as it may have to fall back."""
        if self._has_run:
            self._bound = self._sized.bind_unchecked(self._arguments, self._scratchpad)
        return self._bound

    def _execute(self, stream: Stream) -> None:
        self._sized.checker.check_stream(stream)
        self._sized.enqueue_unchecked(stream, self._arguments, self._scratchpad)
        self._has_run = True


def bind_all(calls: Iterable[BoundCall]) -> None:
    """Set calls that have run up for replay now. Otherwise their next run does that, and is slower than later ones."""
    for call in calls:
        if call._bound is None:
            call._bind()


def enqueue_all(stream: Stream, calls: Iterable[BoundCall]) -> None:
    """Enqueue the calls in order, without waiting.

    As after `execute`, their memories know of the work: reading or writing one waits for it, and dropping one is safe.
    That is noted once for each buffer, so this is cheaper than enqueueing the calls one by one.
    """
    backend = check_type("stream", stream, Stream).engine.backend
    can_replay = not stream.is_profiling
    ready: list[BoundExecutable] = []
    with stream.lock:
        for call in calls:
            bound = None
            if can_replay and call._backend is backend:
                bound = call._bound or call._bind()
            if bound is not None:
                ready.append(bound)
                continue
            if ready:
                stream.queue.replay(ready)
                ready = []
            call._execute(stream)
        if ready:
            stream.queue.replay(ready)
