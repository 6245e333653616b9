"""Kernel calls: a plan's launches with their sources rendered, as the driver and `primlib bench --dump` take them.

The code generator is imported on first use, because a process whose calls all come from the plan cache needs none.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from primlib.cl.device import Device
from primlib.runtime.plan import Location, PaddedOutput, Plan
from primlib.runtime.scratch import ALIGNMENT, SCRATCHPAD

if TYPE_CHECKING:
    from primlib.cl.plan import Launch


@dataclass(frozen=True)
class KernelCall:
    """All that it takes to build one kernel and launch it. But for `launch`, it is plain data.

    The kernel's parameters are a buffer and a byte offset for each tensor, and then the scalars.
    """

    name: str
    source: str
    options: str  # for the compiler
    locations: tuple[Location, ...]  # of the tensors
    tensor_bytes: tuple[int, ...]
    scalars: tuple[int, ...]
    scalar_type: str  # "uint32" or "uint64"
    global_size: tuple[int, ...]  # work-items
    local_size: tuple[int, ...]  # work-items in a group
    aligned: bool  # whether the source assumes that every tensor starts at a multiple of ALIGNMENT
    writes_output: bool  # as opposed to only scratch
    launch: Launch | None = field(default=None, compare=False, repr=False)  # what the source was rendered from

    @staticmethod
    def of(launch: Launch, aligned: bool) -> KernelCall:
        from primlib.cl.codegen.render import kernel_name, render

        return KernelCall(
            name=kernel_name(launch),
            source=render(launch, aligned),
            options=f"-cl-std=CL1.2 -w {launch.options}",
            locations=tuple(tensor.location for tensor in launch.tensors),
            tensor_bytes=tuple(tensor.desc.nbytes for tensor in launch.tensors),
            scalars=tuple(launch.scalars.values()),
            scalar_type="uint32" if launch.index_type == "uint" else "uint64",
            global_size=tuple(groups * items for groups, items in zip(launch.grid, launch.group)),
            local_size=launch.group,
            aligned=aligned,
            writes_output=any(argument != SCRATCHPAD for argument in launch.written_arguments),
            launch=launch,
        )

    def for_unaligned_tensors(self) -> KernelCall:
        """The same call, with a source that assumes nothing of where its tensors start."""
        assert self.launch is not None
        return KernelCall.of(self.launch, aligned=False)

    def resized(self, grid: tuple[int, ...], scalars: tuple[int, ...]) -> KernelCall:
        """The same kernel over another grid, with other scalars. `tensor_bytes` stays, as an upper bound."""
        parts = {each.name: getattr(self, each.name) for each in fields(KernelCall)}
        parts.update(scalars=scalars, global_size=tuple(map(operator.mul, grid, self.local_size)), launch=None)
        return _ResizedCall(**parts, origin=self, grid=grid)

    def without_launch(self) -> KernelCall:
        """The plain data alone, which can be pickled and does not keep the planner's objects alive."""
        return replace(self, launch=None)

    def to_json(self, source_file: str) -> dict[str, Any]:
        """The call's entry in launches.json, which names the file that holds the source."""
        return {
            "name": self.name,
            "source": source_file,
            "options": self.options,
            "global_size": self.global_size,
            "local_size": self.local_size,
            "tensors": self.locations,
            "scalars": self.scalars,
            "scalar_type": self.scalar_type,
        }


@dataclass(frozen=True)
class _ResizedCall(KernelCall):
    origin: KernelCall = field(kw_only=True, compare=False, repr=False)
    grid: tuple[int, ...] = field(kw_only=True)

    def for_unaligned_tensors(self) -> KernelCall:
        return self.origin.for_unaligned_tensors().resized(self.grid, self.scalars)

    def without_launch(self) -> KernelCall:
        return replace(self.origin.without_launch(), scalars=self.scalars, global_size=self.global_size)


def kernel_calls(plan: Plan[Launch], device: Device) -> Iterator[KernelCall]:
    """The calls that run a plan. Each is rendered as it is asked for, so the first can compile in the meantime.

    A GPU's kernels assume aligned tensors, unless the plan itself puts one at an offset that is not.
    """
    for launch in launches_to_run(plan, device):
        offsets_are_aligned = all(tensor.location.offset % ALIGNMENT == 0 for tensor in launch.tensors)
        yield KernelCall.of(launch, device.family == "gpu" and offsets_are_aligned)


def launches_to_run(plan: Plan[Launch], device: Device) -> list[Launch]:
    """The plan's launches that have work to do. Each padded output is followed by those that zero its padding."""
    launches: list[Launch] = []
    taken = 0
    for output in plan.padded_outputs:
        launches += plan.launches[taken : output.launches_before]
        if not _is_filled(output, plan.launches[: output.launches_before]):
            launches += _zero_padding(output, device)
        taken = output.launches_before
    launches += plan.launches[taken:]
    return [part for launch in launches if not launch.is_empty for part in _slices(launch)]


def _slices(launch: Launch) -> list[Launch]:
    from primlib.cl.watchdog import in_slices

    return in_slices(launch) if launch.slices > 1 else [launch]


def _is_filled(output: PaddedOutput, launches: Sequence[Launch]) -> bool:
    """Whether the last of the launches that write a padded output leaves zeros in its padding."""
    writes = [tensor for launch in launches for tensor in launch.tensors if tensor.writes]
    own = [tensor for tensor in writes if tensor.location == output.location]
    return bool(own) and own[-1].fills_padding


def _zero_padding(output: PaddedOutput, device: Device) -> list[Launch]:
    from primlib.cl.cores.padding import zero_padding
    from primlib.cl.plan import Tensor

    tensor = Tensor(output.name, output.desc, writes=True)
    return [launch.relocated(lambda location: output.location) for launch in zero_padding(tensor, device)]
