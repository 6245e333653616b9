"""The plan cache: the answers of dispatch, on disk, with the kernel calls that they were rendered to.

A process that finds its problems here loads no planner and no template. An entry is JSON. It names the source of each
kernel by its hash, and that source is an entry of its own, because many sizes share it.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from primlib import codec
from primlib.cl import packings, registry
from primlib.cl.calls import KernelCall, kernel_calls
from primlib.cl.device import Device
from primlib.cl.driver.compiler import Compiler
from primlib.cl.driver.executable import OpenCLExecutable
from primlib.errors import DeviceError, InvalidArgument
from primlib.planning.choice import Choice, Question
from primlib.runtime import fingerprint, settings
from primlib.runtime.diskcache import MALFORMED, DiskCache
from primlib.runtime.plan import LaunchFormulas, Location, Plan
from primlib.runtime.profiling import PlanInfo

FORMAT = "plans-v1"
LIMIT = 64 * 2**20  # bytes on disk
SMALLEST = 4 * 2**10  # bytes that an entry counts for at least
MAX_SOURCES = 256  # kept in memory
MAX_NEW_SIZES = 1024  # problems with varying dims that a process adds; later sizes seldom start another process
_CALL_FIELDS = [each.name for each in fields(KernelCall) if each.compare]


class OpenCLPlanCache:
    """The plan cache of one device and kernel family."""

    packings = packings

    def __init__(self, device: Device, compiler: Compiler) -> None:
        self.device = device
        self.compiler = compiler
        self.disk = DiskCache(FORMAT, LIMIT, SMALLEST)
        self._source = functools.lru_cache(MAX_SOURCES)(self._read_source)
        self._stored_source = functools.lru_cache(MAX_SOURCES)(self._store_source)
        self._new_sizes = 0

    def slot(self, question: Question) -> _PlanSlot | None:
        op = question.op
        has_varying_dims = any(desc.varying for desc in op.descs.values())
        if has_varying_dims and self._new_sizes >= MAX_NEW_SIZES:
            return None
        if not settings.caches_plans() or registry.may_use_plugin(op):  # no key can cover what a plug-in's code reads
            return None
        try:
            problem = json.dumps(codec.encode(question))
        except InvalidArgument:  # an op or a packing of the user's own
            return None
        slot = _PlanSlot(self, f"{self.identity} {settings.skipped_implementations()} {problem}")
        if has_varying_dims and slot.choice is None:
            self._new_sizes += 1
        return slot

    def identity_of_all_plans(self) -> str | None:
        if not settings.caches_plans() or registry.has_plugins():
            return None
        return f"{self.identity} {settings.skipped_implementations()}"

    def expect_compiles(self, are_many: bool) -> None:
        self.compiler.warm_up(with_process=are_many)

    @functools.cached_property
    def identity(self) -> str:
        """What every plan depends on: primlib's own code, the device and its driver."""
        return f"{fingerprint.of_sources()} {self.device} {self.compiler.driver_identity}"

    def _read_source(self, digest: str) -> str:
        source = self.disk.load(digest)
        if source is None:
            raise LookupError(digest)
        return source.decode()

    def _store_source(self, source: str) -> str:
        digest = hashlib.sha256(source.encode()).hexdigest()
        self.disk.store(digest, source.encode())
        return digest

    def encode_call(self, call: KernelCall) -> dict[str, Any]:
        """The call as JSON data. Its source goes to the disk."""
        return {name: getattr(call, name) for name in _CALL_FIELDS} | {"source": self._stored_source(call.source)}

    def decode_call(self, data: dict[str, Any], plan_again: Callable[[], KernelCall]) -> KernelCall:
        parts: dict[str, Any] = {name: tuple(part) if isinstance(part, list) else part for name, part in data.items()}
        parts["source"] = self._source(data["source"])
        parts["locations"] = tuple(Location(*location) for location in data["locations"])
        return _StoredCall(**parts, plan_again=plan_again)


class _PlanSlot:
    """One question's entry. It has the choice once dispatch has run, and the calls once a primitive was made."""

    def __init__(self, cache: OpenCLPlanCache, key: str) -> None:
        self._cache = cache
        self._key = key
        self.choice: Choice | None = None
        self._calls: list[dict[str, Any]] | None = None
        payload = cache.disk.load(key)
        if payload is not None:
            with contextlib.suppress(*MALFORMED):
                entry = json.loads(payload)
                self.choice, self._calls = _decode_choice(entry["choice"]), entry["calls"]

    def keep(self, choice: Choice) -> None:
        self.choice = choice
        self._calls = None
        self._write(calls=None)

    def build(self, make_plan: Callable[[], Plan]) -> OpenCLExecutable:
        cache = self._cache
        calls = self._stored_calls(make_plan)
        if calls is not None:
            return OpenCLExecutable(calls, cache.compiler)
        choice = self.choice
        executable = OpenCLExecutable(kernel_calls(make_plan(), cache.device), cache.compiler)
        if self.choice is choice:  # else planning has found the entry stale, and has replaced it
            self._write(executable.calls)
        return executable

    def is_compiled(self, make_plan: Callable[[], Plan]) -> bool:
        calls = self._stored_calls(make_plan)
        if calls is None:
            choice = self.choice
            calls = list(kernel_calls(make_plan(), self._cache.device))
            if self.choice is choice:
                self._write(calls)
        return all(map(self._cache.compiler.has, calls))

    def _stored_calls(self, make_plan: Callable[[], Plan]) -> list[KernelCall] | None:
        """The entry's calls, or None if it has none or one of their sources is gone."""
        if self._calls is None:
            return None
        calls = []
        try:
            for number, data in enumerate(self._calls):
                plan_again = functools.partial(_planned_call, make_plan, self._cache.device, number)
                calls.append(self._cache.decode_call(data, plan_again))
        except MALFORMED:
            return None
        return calls

    def _write(self, calls: Sequence[KernelCall] | None) -> None:
        assert self.choice is not None
        encoded_calls = None if calls is None else [self._cache.encode_call(call) for call in calls]
        entry = {"choice": _encode_choice(self.choice), "calls": encoded_calls}
        self._cache.disk.store(self._key, json.dumps(entry, default=int).encode())


def _encode_choice(choice: Choice) -> Any:
    impl_name, is_generic, info, algorithm, descs, scratch, formulas = choice
    plain = [impl_name, is_generic, [info.label, info.origin], algorithm, descs, int(scratch)]
    return codec.encode([*plain, *map(tuple, formulas)])


def _decode_choice(data: Any) -> Choice:
    impl_name, is_generic, info, algorithm, descs, scratch, *launches = codec.decode(data, packings)
    formulas = tuple(LaunchFormulas(*launch) for launch in launches)
    return Choice(impl_name, is_generic, PlanInfo(*info), algorithm, descs, scratch, formulas)


def _planned_call(make_plan: Callable[[], Plan], device: Device, number: int) -> KernelCall:
    return list(kernel_calls(make_plan(), device))[number]


@dataclass(frozen=True)
class _StoredCall(KernelCall):
    """A call from the disk. It lacks its launch, so a second build needs the planner after all."""

    plan_again: Callable[[], KernelCall] = field(kw_only=True, compare=False, repr=False)

    def for_unaligned_tensors(self) -> KernelCall:
        planned = self.plan_again()
        if planned.without_launch() != self.without_launch():
            raise DeviceError(f"the cached plan of {self.name} no longer fits the device; delete the folder {FORMAT}")
        return planned.for_unaligned_tensors()

    def without_launch(self) -> KernelCall:
        return KernelCall(**{name: getattr(self, name) for name in _CALL_FIELDS})
