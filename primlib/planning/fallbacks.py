"""The plans that may take over from one that the driver refuses, or compiles badly."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from primlib.errors import BuildFailed, DeviceError, Refused
from primlib.planning.dispatch import PrimitiveDesc
from primlib.runtime.backend import Executable

if TYPE_CHECKING:  # `import primlib` need not load it
    from primlib.planning.implementation import Implementation

MAX_FAILED_BUILDS = 2  # of one implementation's plans, after which the others are not tried
MAX_PRIVATE_BYTES = 128  # of a GPU's work-item; so few are usually spilled outside the main loop
MAX_TRIES_WITHOUT_SPILLS = 3


class Fallbacks:
    """Goes through the plans that take the descriptors of `pd`, from its implementation down, and gives each once.

    If a plan was refused for the size of its work-groups, its implementation plans again for a device with half of it.
    """

    def __init__(self, pd: PrimitiveDesc) -> None:
        self._pd = pd
        self._candidates: Iterator[PrimitiveDesc] | None = None
        self._refused_group: int | None = None  # the smallest, among the present implementation's plans
        self._failed_builds = 0

    def after(self, refusal: Exception) -> PrimitiveDesc | None:
        """The plan to try now that the last one has ended in `refusal`, or None if there is none."""
        if isinstance(refusal, Refused) and refusal.group:
            self._refused_group = min(refusal.group, self._refused_group or refusal.group)
        if isinstance(refusal, BuildFailed):
            self._failed_builds += 1
        if self._candidates is None:
            self._candidates = self._all_candidates()
        return next(self._candidates, None)

    def _all_candidates(self) -> Iterator[PrimitiveDesc]:
        tried = [self._pd.chosen_plan]
        for implementation in self._pd.implementations_from_own():
            for variant in self._variants_of(implementation):
                if self._failed_builds >= MAX_FAILED_BUILDS:
                    break
                if variant.chosen_plan not in tried:
                    tried.append(variant.chosen_plan)
                    yield variant
            self._refused_group = None
            self._failed_builds = 0

    def _variants_of(self, implementation: Implementation) -> Iterator[PrimitiveDesc]:
        device: Any = self._pd.engine.backend.device
        yield from self._pd.variants_of(implementation, device)
        while self._refused_group is not None and 0 < self._refused_group // 2 < device.max_group:
            device = dataclasses.replace(device, max_group=self._refused_group // 2)
            yield from self._pd.variants_of(implementation, device)


def may_avoid_spills(pd: PrimitiveDesc) -> bool:
    """Only a GPU's private memory is slow. A plan that was forced or timed stays, and a generic one has no rival."""
    device = pd.engine.backend.device
    is_gpu = device is not None and not device.is_cpu
    return is_gpu and not pd.is_forced and not pd.is_generic and pd.plan.origin == "heuristic"


def spills(executable: Executable) -> bool:
    """Whether the driver reports that a kernel keeps registers in private memory. This waits for the compile."""
    return any(kernel.private_memory > MAX_PRIVATE_BYTES for kernel in executable.kernels)


def without_spills(pd: PrimitiveDesc) -> tuple[PrimitiveDesc, Executable] | None:
    """One of the next few plans of the same implementation that does not spill, if there is one."""
    own = pd.implementations_from_own()[0]
    others = (each for each in pd.variants_of(own, pd.engine.backend.device) if each.chosen_plan != pd.chosen_plan)
    for variant in itertools.islice(others, MAX_TRIES_WITHOUT_SPILLS):
        executable = variant.build()
        try:
            if not spills(executable):
                return variant, executable
        except DeviceError:
            continue
    return None
