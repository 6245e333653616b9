"""Primitive descriptors (a chosen implementation) and primitives (its compiled form)."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from types import MappingProxyType

from primlib import verbose
from primlib.attr import Attr
from primlib.backend import Executable, Plan
from primlib.dispatch import dispatch
from primlib.engine import Engine
from primlib.errors import InvalidArgument, Refused, Unimplemented, check_choice, check_type
from primlib.memory import Memory
from primlib.op import Descs, Op
from primlib.planning import Declined
from primlib.stream import Stream

SCRATCH_ALIGNMENT = 64


class PrimitiveDesc:
    """A problem with its implementation and layouts chosen. `hint` is the forward descriptor of a backward op."""

    def __init__(
        self,
        engine: Engine,
        op: Op,
        attr: Attr | None = None,
        *,
        hint: PrimitiveDesc | None = None,
        impl: str | None = None,
    ) -> None:
        if hint is not None:
            forward = check_type("hint", hint, PrimitiveDesc)
            op = check_type("op", op, Op).with_hint(forward.op.with_descs(forward.descs))
        report = dispatch(engine, op, attr, impl=impl)
        chosen = next((entry for entry in report.entries if entry.status == "chosen"), None)
        if chosen is None or chosen._plan is None:
            raise Unimplemented(f"{f'{impl} declines' if impl else 'no implementation takes'} {report}", report)
        self.engine, self.attr = engine, attr or Attr()
        self.op: Op = op
        self.impl_name = chosen.name
        self._plan: Plan = chosen._plan
        self._forced = impl is not None

    @property
    def descs(self) -> Descs:
        """Exactly the arguments that `execute` needs, with every "any" resolved."""
        return MappingProxyType(self._plan.descs)

    @property
    def scratchpad_size(self) -> int:
        """The bytes of scratch that one execution uses."""
        return self._plan.scratch

    @property
    def algorithm(self) -> str | None:
        """The op's algorithm, with a convolution's "auto" resolved."""
        algorithm = self.op.parameters.get("algorithm")
        return "direct" if algorithm == "auto" else algorithm

    def backward(self, kind: str = "data") -> PrimitiveDesc:
        """The descriptor that computes the gradient of this one's "data" or "weights". Post-ops are not part of it."""
        op = self.op.with_descs(self.descs).backward(check_choice("kind", kind, ("data", "weights")))
        return PrimitiveDesc(self.engine, op, Attr(fpmath=self.attr.fpmath), hint=self)

    def _plans(self) -> Iterator[tuple[str, Plan]]:
        """Every plan that takes these descriptors, with its implementation's name, from the chosen one down."""
        backend, op = self.engine.backend, self.op.with_descs(self.descs)
        implementations = backend.implementations(op)
        first = [implementation.name for implementation in implementations].index(self.impl_name)
        for implementation in implementations[first:]:
            with contextlib.suppress(Declined):
                plans = implementation.plans(op, self.attr, backend.device)
                yield from ((implementation.name, plan) for plan in plans if plan.descs == self._plan.descs)

    def __repr__(self) -> str:
        return f"<PrimitiveDesc {self.impl_name} {self.op.with_descs(self.descs)}>"


class Primitive:
    """Compiled kernels for a descriptor. They compile in the background, and the first `execute` waits for them."""

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.pd = check_type("pd", pd, PrimitiveDesc)
        self.impl_name = pd.impl_name
        self._backend, self._descs = pd.engine.backend, dict(pd.descs)
        self._outputs = [(output.name, output.in_place) for output in pd.op.outputs]
        self._current: tuple[Executable, int] = self._backend.build(pd._plan), pd.scratchpad_size
        self._untried = (entry for entry in pd._plans() if entry[1] != pd._plan)
        self._fallback_lock = threading.Lock()
        self._profile = verbose.enabled("profile")

    @property
    def source(self) -> str:
        """The generated OpenCL C; empty on the NumPy engine."""
        return self._current[0].source

    def execute(self, stream: Stream, *, scratchpad: Memory | None = None, **memories: Memory) -> None:
        """Enqueue the primitive on `stream`, with one memory for each of `pd.descs`."""
        self._check_arguments(stream, memories)
        if scratchpad is not None:
            self._check_scratchpad(scratchpad, memories)
        if not self._profile:
            return self._enqueue(stream, memories, scratchpad)
        stream.wait()
        start = time.perf_counter()
        self._enqueue(stream, memories, scratchpad)
        stream.wait()
        elapsed = time.perf_counter() - start
        verbose.log("profile", f"{self.impl_name} {self.pd.op.with_descs(self._descs)} {elapsed * 1e3:.3f} ms")

    def _enqueue(self, stream: Stream, memories: dict[str, Memory], scratchpad: Memory | None) -> None:
        with stream._lock:
            while True:
                executable, scratch = self._current
                if scratch:
                    fits = scratchpad is not None and scratchpad.desc.nbytes >= scratch  # a fallback may need more
                    memories["scratchpad"] = scratchpad if scratchpad and fits else stream._scratchpad(scratch)
                try:
                    return executable.run(stream._queue, memories)
                except Refused:
                    if self.pd._forced or not self._fall_back(executable):
                        raise

    def _fall_back(self, refused: Executable) -> bool:
        with self._fallback_lock:
            if self._current[0] is refused:
                entry = next(self._untried, None)
                if entry is None:
                    return False
                self.impl_name, plan = entry
                self._current = self._backend.build(plan), plan.scratch
            return True

    def _check_arguments(self, stream: Stream, memories: dict[str, Memory]) -> None:
        if check_type("stream", stream, Stream).engine.backend is not self._backend:
            raise InvalidArgument(f"stream is on {stream.engine}; it must be on the primitive's {self.pd.engine}")
        if memories.keys() != self._descs.keys():
            faults = [f"{name} is missing" for name in self._descs if name not in memories]
            faults += [f"{name} is unexpected" for name in memories if name not in self._descs]
            raise InvalidArgument(f"{', '.join(faults)}; this primitive takes {', '.join(self._descs)}")
        for name, desc in self._descs.items():
            memory = memories[name]
            self._check_memory(name, memory)
            if memory.desc is not desc and memory.desc != desc:
                raise InvalidArgument(f"{name} is {memory.desc}; the primitive needs {desc}, as in pd.descs[{name!r}]")
        for name, in_place in self._outputs:
            _check_output(name, memories[name], memories, in_place)

    def _check_memory(self, name: str, memory: Memory) -> None:
        if check_type(name, memory, Memory).engine.backend is not self._backend:
            raise InvalidArgument(f"{name} is on {memory.engine}; it must be on the primitive's {self.pd.engine}")

    def _check_scratchpad(self, scratchpad: Memory, memories: dict[str, Memory]) -> None:
        self._check_memory("scratchpad", scratchpad)
        if scratchpad.desc.nbytes < self.pd.scratchpad_size or not scratchpad.desc.is_dense:
            raise InvalidArgument(f"scratchpad is {scratchpad.desc}; it needs {self.pd.scratchpad_size} dense bytes")
        if scratchpad._offset % SCRATCH_ALIGNMENT or scratchpad._buffer.address % 4:
            raise InvalidArgument(
                f"scratchpad has offset {scratchpad._offset}; needs a multiple of {SCRATCH_ALIGNMENT}"
            )
        _check_output("scratchpad", scratchpad, memories, None)


def _check_output(name: str, output: Memory, memories: dict[str, Memory], in_place: str | None) -> None:
    if not output._buffer.writable:
        raise InvalidArgument(f"{name} shares a read-only array; an output must be writable")
    start = output._buffer.address + output._offset
    end = start + output.desc.nbytes
    for other_name, other in memories.items():
        other_start = other._buffer.address + other._offset
        if other_start < end and start < other_start + other.desc.nbytes and other_name != name:
            same = other_start == start and other.desc == output.desc
            if output.desc.size and other.desc.size and not (same and other_name == in_place):
                rule = f"only be exactly {in_place}" if in_place else "not share memory with another argument"
                raise InvalidArgument(f"{name} overlaps {other_name}; it may {rule}")
