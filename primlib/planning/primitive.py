"""Primitives: compiled plans, which check their arguments, enqueue them, and fall back if the driver refuses."""

from __future__ import annotations

import contextlib
import functools
import shlex
import threading
import time
from collections.abc import Callable, Mapping

from primlib.attr import PostSum
from primlib.errors import DeviceError, InvalidArgument, OutOfMemory, Refused, Unimplemented, check_type
from primlib.layout import MemoryDesc
from primlib.planning import runtime_dims
from primlib.planning.dispatch import PrimitiveDesc
from primlib.runtime import verbose
from primlib.runtime.backend import Executable, RefusedMidway
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.profiling import KernelInfo, PlanInfo
from primlib.runtime.stream import Stream, Timer

SCRATCH_ALIGNMENT = 64
MAX_SHAPES = 256  # that a primitive with run-time dims keeps its plans for


class _NoScratch(Exception):
    """A plan's scratch does not fit the device. Another plan's may."""


class Primitive:
    """Compiled kernels for a descriptor. They compile in the background, and the first `execute` waits for them."""

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.pd = check_type("pd", pd, PrimitiveDesc)
        self.impl_name, self.plan = pd.impl_name, pd.plan
        self._backend, self._descs = pd.engine.backend, dict(pd.descs)
        self._outputs = [(output.name, output.in_place) for output in pd.op.outputs]
        self._current: tuple[Executable, int] = self._backend.build(pd._plan), pd.scratchpad_size
        self._untried = (variant for variant in pd._variants() if variant._plan != pd._plan)
        self._fallback_lock = threading.Lock()
        self._verbose, self._has_run = verbose.enabled("profile"), False
        self._sized = (
            functools.lru_cache(MAX_SHAPES)(functools.partial(_sized, pd)) if runtime_dims.is_open(pd.op) else None
        )

    @property
    def source(self) -> str:
        """The generated OpenCL C; empty on the NumPy engine."""
        return self._current[0].source

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        """In the order of their launches; none on the NumPy engine. It waits for the compile."""
        try:
            return getattr(self._current[0], "kernels", ())
        except DeviceError as error:
            error.impl = self.impl_name
            raise

    def execute(self, stream: Stream, *, scratchpad: Memory | None = None, **memories: Memory) -> None:
        """Enqueue the primitive on `stream`, with one memory for each of `pd.descs`."""
        if self._sized:
            self._check_names(memories)
            sized = self._sized(*(check_type(name, memories[name], Memory).desc for name in self._descs))
            return sized.execute(stream, scratchpad=scratchpad, **memories)
        self._check_arguments(stream, memories)
        if scratchpad is not None:
            self._check_scratchpad(scratchpad, memories)
        if self._verbose:
            self._execute_verbosely(stream, memories, scratchpad)
        else:
            self._enqueue(stream, memories, scratchpad)

    def _bound(self, stream: Stream, memories: Mapping[str, Memory]) -> Callable[[], None]:
        """A faster way to repeat an `execute` that has succeeded. Nothing is checked, and the memories do not learn of
        the work, so the caller keeps them alive, and waits for the stream before it reads, writes or drops them.
        """
        executable, scratch = self._current
        has_scratch = not scratch or ("scratchpad" in memories and scratch <= self.pd.scratchpad_size)
        if self._sized or self._verbose or stream._profile or not has_scratch or not hasattr(executable, "bound"):
            return functools.partial(self.execute, stream, **memories)
        return executable.bound(stream._queue, memories)

    def _execute_verbosely(self, stream: Stream, memories: dict[str, Memory], scratchpad: Memory | None) -> None:
        timed = stream if stream._profile else stream._twin
        stream.wait()
        with contextlib.suppress(Refused):
            _ = self.kernels  # so that the wait for them is not counted twice
        start = time.perf_counter()
        timers = self._enqueue(timed, memories, scratchpad)
        timed.wait()
        stream._twin.timings()  # which forgets them
        device_ms = sum(read() for _, read in timers or ())
        compiled = [] if self._has_run else [kernel.compile_ms for kernel in self.kernels if kernel.compile_ms]
        late_ms = (time.perf_counter() - start) * 1e3 - device_ms  # PoCL generates code at the first launch
        self._has_run = True
        try:
            problem = verbose.ARGUMENTS + shlex.join(self.pd._bench_args(self._is_in_place(memories)))
        except Unimplemented as reason:
            problem = f"{verbose.NO_ARGUMENTS}{type(self.pd.op).__name__}: {reason}"
        compiling = f"compiled in {sum(compiled) + late_ms:.0f} ms" if compiled else "cache hit"
        verbose.log("profile", f"{self.impl_name}, plan {self.plan}, {compiling}, device {device_ms:.4f} ms{problem}")

    def _enqueue(self, stream: Stream, memories: dict[str, Memory], scratchpad: Memory | None) -> list[Timer] | None:
        with stream._lock:
            while True:
                executable, scratch = self._current
                try:
                    if scratch:
                        memories["scratchpad"] = self._scratchpad(stream, scratch, scratchpad)
                    if stream._profile:
                        return stream._run_timed(self, executable, memories)
                    executable.run(stream._queue, memories)
                    return None
                except _NoScratch as error:
                    if self.pd._forced or not self._fall_back(executable, error):
                        raise OutOfMemory(*error.args) from None
                except DeviceError as error:
                    error.impl = self.impl_name
                    spoiled = isinstance(error, RefusedMidway) and self._reads_outputs(memories)
                    may_fall_back = isinstance(error, Refused) and not self.pd._forced and not spoiled
                    if not (may_fall_back and self._fall_back(executable, error)):
                        raise
                except MemoryError as error:  # NumPy's, as well as our own
                    raise OutOfMemory(f"{self.impl_name}: {error}") from None

    def _scratchpad(self, stream: Stream, nbytes: int, given: Memory | None) -> Memory:
        if given and nbytes <= self.pd.scratchpad_size:  # a fallback may need more
            return given
        try:
            return stream._scratchpad(nbytes)
        except OutOfMemory as error:
            raise _NoScratch(f"the scratch of {self.impl_name}: {error}") from None

    def _is_in_place(self, memories: dict[str, Memory]) -> bool:
        pairs = ((name, source) for name, source in self._outputs if source in memories)
        return any(memories[source]._start == memories[name]._start for name, source in pairs)

    def _reads_outputs(self, memories: dict[str, Memory]) -> bool:
        return self._is_in_place(memories) or any(isinstance(post_op, PostSum) for post_op in self.pd.attr.post_ops)

    def _fall_back(self, refused: Executable, refusal: Exception) -> bool:
        with self._fallback_lock:
            if self._current[0] is refused:
                variant = next(self._untried, None)
                if variant is None:
                    return False
                name, plan = variant.impl_name, variant._plan
                if verbose.enabled("dispatch"):
                    verbose.log("dispatch", f"{self.impl_name} falls back to a plan of {name}: {refusal}")
                self._current = self._backend.build(plan), plan.scratch
                self.impl_name, self.plan = name, PlanInfo(variant.plan.label, "fallback")
            return True

    def _check_arguments(self, stream: Stream, memories: dict[str, Memory]) -> None:
        """Every execution pays for this, so correct arguments pass without further calls."""
        backend = self._backend
        if not isinstance(stream, Stream) or stream.engine.backend is not backend:
            self._check_engine("stream", check_type("stream", stream, Stream).engine)
        if memories.keys() != self._descs.keys():
            self._check_names(memories)
        for name, desc in self._descs.items():
            memory = memories[name]
            if not isinstance(memory, Memory) or memory._engine.backend is not backend:
                self._check_engine(name, check_type(name, memory, Memory).engine)
            if memory._desc is not desc and memory._desc._key != desc._key:
                raise InvalidArgument(f"{name} is {memory.desc}; the primitive needs {desc}, as in pd.descs[{name!r}]")
        for name, in_place in self._outputs:
            _check_output(name, memories[name], memories, in_place)

    def _check_names(self, memories: dict[str, Memory]) -> None:
        faults = [f"{name} is missing" for name in self._descs if name not in memories]
        if faults := faults + [f"{name} is unexpected" for name in memories if name not in self._descs]:
            raise InvalidArgument(f"{', '.join(faults)}; this primitive takes {', '.join(self._descs)}")

    def _check_engine(self, name: str, engine: Engine) -> None:
        if engine.backend is not self._backend:
            raise InvalidArgument(f"{name} is on {engine}; it must be on the primitive's {self.pd.engine}")

    def _check_scratchpad(self, scratchpad: Memory, memories: dict[str, Memory]) -> None:
        self._check_engine("scratchpad", check_type("scratchpad", scratchpad, Memory).engine)
        size, excess = self.pd.scratchpad_size, scratchpad._start % SCRATCH_ALIGNMENT
        if scratchpad.desc.nbytes < size or not scratchpad.desc.is_dense:
            raise InvalidArgument(f"scratchpad is {scratchpad.desc}; it needs {size} dense bytes")
        if size and excess:
            raise InvalidArgument(
                f"scratchpad starts {excess} bytes past a multiple of {SCRATCH_ALIGNMENT}; it must start on one"
            )
        _check_output("scratchpad", scratchpad, memories, None)


def _sized(pd: PrimitiveDesc, *passed: MemoryDesc) -> Primitive:
    """The primitive for one size of a problem with run-time dims."""
    op, attr = runtime_dims.actual(pd.op, pd.attr, pd.descs, dict(zip(pd.descs, passed)))
    return Primitive(PrimitiveDesc(pd.engine, op, attr, impl=pd.impl_name if pd._forced else None))


def _check_output(name: str, output: Memory, memories: dict[str, Memory], in_place: str | None) -> None:
    if not output._buffer.writable:
        raise InvalidArgument(f"{name} shares a read-only array; an output must be writable")
    start, end = output._start, output._end
    for other_name, other in memories.items():
        if other._start < end and start < other._end and other_name != name:
            allowed = other_name == in_place and other._start == start and other._desc == output._desc
            if not allowed and output.desc.size and other.desc.size:
                rule = f"only be exactly {in_place}" if in_place else "not share memory with another argument"
                raise InvalidArgument(f"{name} overlaps {other_name}; it may {rule}")
