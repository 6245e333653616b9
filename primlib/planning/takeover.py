"""Exact kernels for a size that keeps coming back. They are compiled in the background, and then put on trial.

A kernel for all sizes can be slower than the *exact* one, which has the sizes in its source. But the exact one may add
its terms in another order, and results must repeat bit for bit. So both run on the same random inputs, and the exact
kernel wins only if it is faster and gives the same bits.
"""

from __future__ import annotations

import contextlib
import math
import os
import threading
from collections import deque
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from primlib.dtypes import DTYPES
from primlib.errors import Error
from primlib.layout import MemoryDesc
from primlib.planning.dispatch import PrimitiveDesc
from primlib.runtime.backend import Executable, Timer
from primlib.runtime.memory import Memory
from primlib.runtime.profiling import PlanInfo
from primlib.runtime.scratch import SCRATCHPAD
from primlib.runtime.stream import Stream
from primlib.runtime.threads import start_thread

RUNS_BEFORE_TRIAL = 32  # at one size
MAX_WAITING = 1024  # trials
MAX_TRIAL_BYTES = 256 * 2**20  # of the tensors
DRAWS = 4  # sets of random inputs that both kernels must agree on, at least
MAX_DRAWS = 64
ENOUGH_VALUES = 1024  # that differ from each other; a few results, or saturated ones, may agree by chance
TIMED_RUNS = 3  # on each of the first DRAWS sets


class Compiled(Protocol):
    """What a trial needs of a `Primitive`."""

    pd: PrimitiveDesc
    plan: PlanInfo

    def __init__(self, pd: PrimitiveDesc) -> None: ...

    @property
    def executable(self) -> Executable: ...


AnyCompiled = TypeVar("AnyCompiled", bound=Compiled)


def exact_twin(primitive: AnyCompiled) -> AnyCompiled:
    """The primitive for the same problem in the same layouts, with no dim varying."""
    pd = primitive.pd
    if not pd.op.has_varying_dims:
        return primitive
    impl = pd.impl_name if pd.is_forced else None
    prefer = None if pd.is_generic else pd.impl_name
    op = pd.op.fixed().with_descs(pd.descs)
    return type(primitive)(PrimitiveDesc(pd.engine, op, pd.attr.fixed(), impl=impl, prefer=prefer))


def wants_trial(primitive: Compiled) -> bool:
    """Whether a trial could tell anything. Rounding to a narrow type hides most differences in a sum."""
    pd = primitive.pd
    if pd.engine.backend.device is None or not pd.op.has_varying_dims or primitive.plan.origin == "fallback":
        return False
    if sum(desc.nbytes for desc in pd.descs.values()) > MAX_TRIAL_BYTES or not pd.engine.backend.may_compile_ahead:
        return False
    return pd.descs[pd.op.outputs[0].name].dtype in ("f32", "f64")


class Trial(Generic[AnyCompiled]):
    """The trial of the exact kernels against those of `shared`. It begins in the background."""

    def __init__(self, shared: AnyCompiled) -> None:
        self.is_over = False
        self.winner = shared
        self._lock = threading.Lock()
        self._process = os.getpid()
        _background.add(self)

    def finish(self) -> None:
        """Hold the trial now, or wait for the thread that is doing so. After a failure, the shared kernels stay."""
        if os.getpid() != self._process:  # a forked child may have inherited the lock from a thread that it lacks
            return
        with self._lock:
            if not self.is_over:
                with contextlib.suppress(Error, MemoryError):
                    self._judge(self.winner)
                self.is_over = True

    def _judge(self, shared: AnyCompiled) -> None:
        exact = exact_twin(shared)
        if exact.pd.descs != shared.pd.descs or exact.executable.sources == shared.executable.sources:
            return
        contest = _Contest(shared.pd, max(shared.pd.scratchpad_size, exact.pd.scratchpad_size))
        if contest.is_won_by(exact.executable, shared.executable):
            self.winner = exact


class OneSize(Generic[AnyCompiled]):
    """The primitive for one size of a problem with named dims, and the count of runs that leads to its trial."""

    def __init__(self, primitive: AnyCompiled) -> None:
        self.primitive = primitive
        self._runs = 0
        self._trial: Trial[AnyCompiled] | None = None

    def finish_trial(self) -> None:
        if self._trial is not None:
            self._trial.finish()

    def for_next_run(self) -> AnyCompiled:
        primitive = self.primitive
        self._runs += 1
        if self._runs == RUNS_BEFORE_TRIAL and wants_trial(primitive):
            self._trial = Trial(primitive)
        if self._trial is None or self._trial.winner.pd.scratchpad_size > primitive.pd.scratchpad_size:
            return primitive  # the caller's scratchpad may have no more room
        return self._trial.winner


class _Contest:
    """Memories and a stream on which two executables of one problem take turns."""

    def __init__(self, pd: PrimitiveDesc, scratch: int) -> None:
        self._outputs = [output.name for output in pd.op.outputs] + pd.attr.outputs
        self._memories = {name: Memory(desc, pd.engine) for name, desc in pd.descs.items()}
        self._scratch = {SCRATCHPAD: Memory(MemoryDesc((scratch,), "u8"), pd.engine)}
        self._stream = Stream(pd.engine, profile=True)
        self._random = np.random.default_rng(0)

    def is_won_by(self, exact: Executable, shared: Executable) -> bool:
        """Whether `exact` gives the bits of `shared` on enough different values, and takes less time."""
        values = 0
        exact_ms = shared_ms = math.inf
        for draw in range(MAX_DRAWS):
            if _is_exiting():
                return False
            arrays = {name: self._draw(memory.desc) for name, memory in self._memories.items()}
            expected = self._results(shared, arrays)
            if [own.tobytes() for own in self._results(exact, arrays)] != [own.tobytes() for own in expected]:
                return False
            sample = expected[0].ravel()[:: 1 + expected[0].size // (16 * ENOUGH_VALUES)]
            values += np.unique(sample[np.isfinite(sample) & (sample != np.round(sample))]).size
            for _ in range(TIMED_RUNS if draw < DRAWS else 0):
                shared_ms = min(shared_ms, self._run(shared))
                exact_ms = min(exact_ms, self._run(exact))
            if draw + 1 >= DRAWS and values >= ENOUGH_VALUES:
                return exact_ms < shared_ms
        return False

    def _draw(self, desc: MemoryDesc) -> np.ndarray:
        if DTYPES[desc.dtype].is_float:
            values = self._random.standard_normal(desc.dims, np.float32)
            return abs(values) if desc.dtype == "e8m0" else values
        return self._random.integers(0, 8, desc.dims, np.int8)

    def _results(self, executable: Executable, arrays: dict[str, np.ndarray]) -> list[np.ndarray]:
        for name, array in arrays.items():  # the outputs too, which a sum post-op reads
            self._memories[name].write(array)
        self._run(executable)
        return [self._memories[name].to_numpy() for name in self._outputs]

    def _run(self, executable: Executable) -> float:
        """Run to the end, and return the kernels' milliseconds."""
        timers: list[Timer] = []
        executable.run(self._stream.queue, self._memories | self._scratch, timers)
        self._stream.wait()
        return sum(timer.read_ms() for timer in timers)


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()


class _Background:
    """One thread that holds the trials in turn. It ends when there are none, and begins none once the process exits."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Trial[Any]] = deque(maxlen=MAX_WAITING)
        self._is_running = False

    def add(self, trial: Trial[Any]) -> None:
        with self._lock:
            self._waiting.append(trial)
            if not self._is_running:
                self._is_running = start_thread(self._work, "trials") is not None

    def _work(self) -> None:
        while trial := self._next():
            with contextlib.suppress(Exception):  # whoever waits for the trial holds it again, and gets the error
                trial.finish()

    def _next(self) -> Trial[Any] | None:
        with self._lock:
            self._is_running = bool(self._waiting) and not _is_exiting()
            return self._waiting.popleft() if self._is_running else None


_background = _Background()
if hasattr(os, "register_at_fork"):  # a child has neither the thread nor a device to hold trials on
    os.register_at_fork(after_in_child=_background.clear)
