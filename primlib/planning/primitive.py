"""Primitives: compiled plans, which check their arguments, enqueue them, and fall back if the driver refuses."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from primlib.attr import PostSum
from primlib.errors import (
    BuildFailed,
    DeviceError,
    DriverWarning,
    InvalidArgument,
    OutOfMemory,
    Refused,
    check_type,
    warn,
)
from primlib.layout import MemoryDesc
from primlib.planning import fallbacks, runtime_dims, slow_path
from primlib.planning.arguments import ArgumentChecker, Memories
from primlib.planning.dispatch import PrimitiveDesc
from primlib.planning.profile_log import TimedRun, log_run
from primlib.planning.takeover import OneSize, exact_twin
from primlib.runtime import settings, verbose
from primlib.runtime.backend import BoundExecutable, Executable, RefusedMidway, Timer
from primlib.runtime.memory import Memory
from primlib.runtime.profiling import KernelInfo, PlanInfo
from primlib.runtime.scratch import SCRATCHPAD
from primlib.runtime.stream import Stream

MAX_SHAPES = 256  # how many sizes a primitive with run-time dims keeps its plans for


class _CompiledPlan(NamedTuple):
    executable: Executable
    scratch: int  # bytes


class _ScratchTooLarge(Exception):
    """A plan's scratch does not fit the device. Another plan's may."""


class Primitive:
    """Compiled kernels for a descriptor. They compile in the background, and the first `execute` waits for them.

    If the driver refuses a kernel, the primitive falls back on the next plan that takes the same descriptors.
    `impl_name` and `plan` then name that one, while `pd` stays as it was.
    """

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.pd = check_type("pd", pd, PrimitiveDesc)
        slow_path.warn_if_slow(pd)
        self.impl_name = pd.impl_name
        self.plan = pd.plan
        self.checker = ArgumentChecker(pd)
        self._current = _CompiledPlan(pd.build(), pd.scratchpad_size)
        self._scratchpad_size = self._current.scratch  # what the caller's scratchpad is checked to have
        self._fallbacks = fallbacks.Fallbacks(pd)
        self._may_spill = fallbacks.may_avoid_spills(pd)  # until the first run has looked
        self._fallback_lock = threading.Lock()
        self._is_verbose = settings.is_verbose("profile")
        self._has_logged = False
        self._sized = None
        if pd.op.is_symbolic:
            self._sized = functools.lru_cache(MAX_SHAPES)(functools.partial(_one_size, pd))
        self._exact: dict[tuple[MemoryDesc, ...], Primitive] = {}  # for the sizes that `prepare` was asked to make so

    @property
    def executable(self) -> Executable:
        """The back end's form of the plan that is in use."""
        return self._current.executable

    @property
    def source(self) -> str:
        """The generated OpenCL C; empty on the NumPy engine."""
        return "\n".join(self.executable.sources)

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        """The kernels in the order of their launches; none on the NumPy engine. This waits for the compile."""
        try:
            return self.executable.kernels
        except DeviceError as error:
            error.impl = self.impl_name
            raise

    @property
    def ready(self) -> bool:
        """Whether the compile has ended. With named dims, it is the compile for the typical size."""
        return self.executable.ready

    def prepare(self, sizes: Mapping[str, int] | None = None, *, exact: bool = False) -> None:
        """Wait for the compile. If the driver refuses a kernel, it is the first `execute` that falls back or raises.

        With the `sizes` of named dims, it waits for the kernels of those sizes, and for their trial if one has begun.
        `exact` gives them kernels of their own from now on, which may round differently.
        """
        if self._sized is None or sizes is None:
            if check_type("exact", exact, bool) and self._sized is not None:
                raise InvalidArgument("exact is True, but sizes is None; it must give the size of each Dim")
            self._avoid_spills()
            with contextlib.suppress(Refused, BuildFailed):
                _ = self.kernels
            return
        descs = tuple(desc.at(sizes).fixed() for desc in self.checker.descs.values())
        size = self._sized(*descs)
        if check_type("exact", exact, bool) and descs not in self._exact:
            self._exact[descs] = exact_twin(size.primitive)
        self._exact.get(descs, size.primitive).prepare()
        size.finish_trial()

    def execute(self, stream: Stream, *, scratchpad: Memory | None = None, **memories: Any) -> None:
        """Enqueue on `stream`, with a memory for each of `pd.descs`. A single scale or zero point may be a number."""
        if self.checker.single_values:
            memories = self.checker.with_numbers_as_memories(memories)
        primitive = self if self._sized is None else self.sized_for(memories)
        primitive.checker.check_stream(stream)
        primitive.checker.check_memories(memories, scratchpad)
        primitive.enqueue_unchecked(stream, memories, scratchpad)

    def sized_for(self, memories: Memories) -> Primitive:
        """The primitive that runs on memories of these sizes. It is this one, unless this one has run-time dims."""
        if self._sized is None:
            return self
        self.checker.check_names(memories)
        descs = tuple(check_type(name, memories[name], Memory).desc for name in self.checker.descs)
        if self._exact and descs in self._exact:
            return self._exact[descs]
        return self._sized(*descs).for_next_run()

    def enqueue_unchecked(self, stream: Stream, memories: Memories, scratchpad: Memory | None) -> None:
        """What `execute` does with arguments that have passed its checks."""
        if self._is_verbose:
            self._enqueue_and_log(stream, memories, scratchpad)
        else:
            self._enqueue(stream, memories, scratchpad)

    def bind_unchecked(self, memories: Memories, scratchpad: Memory | None) -> BoundExecutable | None:
        """The back end's side of a `BoundCall`, or None if the call has to go through `enqueue_unchecked`."""
        executable, scratch = self._current
        if self._is_verbose:
            return None
        if not scratch:
            return executable.bind(memories)
        if scratchpad is None or scratch > self._scratchpad_size:  # then it is the stream's, which may be replaced
            return None
        return executable.bind({**memories, SCRATCHPAD: scratchpad})

    def _enqueue(self, stream: Stream, memories: Memories, scratchpad: Memory | None) -> list[Timer] | None:
        """Enqueue the current plan, or the first fallback that runs. A profiling stream's timers are returned."""
        if self._may_spill:
            self._avoid_spills()
        with stream.lock:
            while True:
                executable, scratch = self._current
                timers: list[Timer] | None = [] if stream.is_profiling else None
                try:
                    if scratch:
                        memories = {**memories, SCRATCHPAD: self._scratchpad(stream, scratch, scratchpad)}
                    executable.run(stream.queue, memories, timers)
                except _ScratchTooLarge as error:
                    if not self._fall_back(executable, error):
                        raise OutOfMemory(*error.args) from None
                except DeviceError as error:
                    error.impl = self.impl_name
                    if not (self._may_start_again(error, memories) and self._fall_back(executable, error)):
                        raise
                except MemoryError as error:  # NumPy's, or that of a driver that allocates at the first use
                    if scratch and memories[SCRATCHPAD] is not scratchpad:
                        stream.drop_scratchpad()
                    if not (scratch and self._is_repeatable(memories) and self._fall_back(executable, error)):
                        raise OutOfMemory(f"{self.impl_name}: {error}") from None
                else:
                    if timers:
                        stream.keep_timers(self, timers)
                    return timers

    def _scratchpad(self, stream: Stream, nbytes: int, given: Memory | None) -> Memory:
        if given is not None and nbytes <= self._scratchpad_size:  # a fallback may need more
            return given
        try:
            return stream.scratchpad(nbytes)
        except OutOfMemory as error:
            raise _ScratchTooLarge(f"the scratch of {self.impl_name}: {error}") from None

    def _may_start_again(self, error: DeviceError, memories: Memories) -> bool:
        """Whether another plan can follow this error. It cannot if half a plan has overwritten values that it needs."""
        if not isinstance(error, RefusedMidway):
            return isinstance(error, (Refused, BuildFailed))
        return self._is_repeatable(memories)

    def _is_repeatable(self, memories: Memories) -> bool:
        adds_to_output = any(isinstance(post_op, PostSum) for post_op in self.pd.attr.post_ops)
        return not adds_to_output and not self.checker.is_in_place(memories)

    def _fall_back(self, refused: Executable, refusal: Exception) -> bool:
        """Move on to the next plan, unless another thread has just done so. The result is False if there is none."""
        if self.pd.is_forced:
            return False
        with self._fallback_lock:
            if self.executable is not refused:
                return True
            variant = self._fallbacks.after(refusal)
            if variant is None:
                return False
            if isinstance(refusal, BuildFailed):
                warn(f"{self.impl_name} falls back to a plan of {variant.impl_name}: {refusal}", DriverWarning)
            self._switch_to(variant, variant.build(), str(refusal))
            slow_path.warn_of_fallback(variant, refusal)
            return True

    def _avoid_spills(self) -> None:
        """Move on to another plan of the implementation if this one spills registers and that one does not."""
        with self._fallback_lock:
            if self._may_spill:
                with contextlib.suppress(DeviceError):  # the run meets it again
                    if fallbacks.spills(self.executable) and (better := fallbacks.without_spills(self.pd)):
                        self._switch_to(*better, "its kernel spills registers")
                self._may_spill = False

    def _switch_to(self, variant: PrimitiveDesc, executable: Executable, reason: str) -> None:
        if settings.is_verbose("dispatch"):
            verbose.log("dispatch", f"{self.impl_name} falls back to a plan of {variant.impl_name}: {reason}")
        self._current = _CompiledPlan(executable, variant.scratchpad_size)
        self.impl_name = variant.impl_name
        self.plan = PlanInfo(variant.plan.label, "fallback")

    def _enqueue_and_log(self, stream: Stream, memories: Memories, scratchpad: Memory | None) -> None:
        """Run to the end, and print the line of PRIMLIB_VERBOSE=profile."""
        timed = stream if stream.is_profiling else stream.profiling_twin
        stream.wait()
        with contextlib.suppress(Refused, BuildFailed):
            _ = self.kernels  # wait for the compile here, so that it is not counted twice
        start = time.perf_counter()
        timers = self._enqueue(timed, memories, scratchpad) or []
        timed.wait()
        host_ms = (time.perf_counter() - start) * 1e3
        device_ms = sum(timer.read_ms() for timer in timers)
        if timed is not stream:
            timed.timings()  # nobody else would take these timers from the twin
        compile_times = [] if self._has_logged else [kernel.compile_ms for kernel in self.kernels if kernel.compile_ms]
        self._has_logged = True
        run = TimedRun(self.impl_name, self.plan, compile_times, host_ms, device_ms)
        log_run(run, self.pd, self.checker.is_in_place(memories))


def _one_size(pd: PrimitiveDesc, *passed: MemoryDesc) -> OneSize[Primitive]:
    """The primitive for one size of a problem with run-time dims. `passed` follows the order of `pd.descs`."""
    op, attr = runtime_dims.at_actual_size(pd.op, pd.attr, pd.descs, dict(zip(pd.descs, passed)))
    return OneSize(Primitive(PrimitiveDesc(pd.engine, op, attr, impl=pd.impl_name if pd.is_forced else None)))
