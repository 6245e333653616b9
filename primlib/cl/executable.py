"""A plan's kernels, compiled and ready to enqueue."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from primlib.backend import RefusedMidway
from primlib.cl.buffer import Queue
from primlib.cl.compiler import Compiler
from primlib.cl.device import Device
from primlib.cl.driver import check_process, cl, translate_refusal
from primlib.cl.padding import all_launches
from primlib.cl.plan import Launch, Plan
from primlib.cl.render import ALIGNMENT, kernel_name, render
from primlib.errors import Refused


class Kernel:
    """One launch's source. Setting arguments and enqueueing are two calls, which the lock keeps together."""

    def __init__(self, launch: Launch, aligned: bool, compiler: Compiler) -> None:
        self.launch, self.source = launch, render(launch, aligned)
        self._aligned, self._compiler, self._program = aligned, compiler, compiler.program(self.source, launch)
        self._places = [(t.name, 0) if t.scratch is None else ("scratchpad", t.scratch) for t in launch.tensors]
        self._size = tuple(groups * items for groups, items in zip(launch.grid, launch.group))
        self._scalars = tuple(launch.scalars.values())
        self._handle: Any = None
        self._unaligned: Kernel | None = None
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Wait for the build."""
        with self._lock:
            if self._handle is None:
                try:
                    self._handle = self._create()
                except cl.Error as error:
                    raise translate_refusal(error, f"creating {kernel_name(self.launch)}") from None

    def _create(self) -> Any:
        handle = cl.Kernel(self._program.result(), kernel_name(self.launch))
        # A GPU's driver refuses too much local memory by itself; PoCL aborts. The group size is left to the launch:
        # NVIDIA reports a limit of 256 for kernels that run with more.
        device = handle.context.devices[0]
        needed, limit = (
            handle.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device),
            device.local_mem_size,
        )
        if needed > limit and device.type == cl.device_type.CPU:
            raise Refused(f"{kernel_name(self.launch)} needs {needed} bytes of local memory; the device has {limit}")
        index = np.uint32 if self.launch.index_type == "uint" else np.uint64
        handle.set_scalar_arg_dtypes([None, np.uint64] * len(self._places) + [index] * len(self._scalars))
        return handle

    def enqueue(self, queue: Queue, memories: Mapping[str, Any]) -> None:
        arguments: list[Any] = []
        buffers, offsets = [], 0
        for name, start in self._places:
            memory = memories[name]
            buffer = memory._buffer
            offset = buffer.start + memory._offset + start
            arguments += (buffer.handle, offset)
            buffers.append(buffer)
            offsets |= offset
        if offsets % ALIGNMENT and self._aligned:
            return self._for_unaligned().enqueue(queue, memories)
        with self._lock:
            try:
                event = self._handle(queue.handle, self._size, self.launch.group, *arguments, *self._scalars)
            except cl.Error as error:
                raise translate_refusal(error, f"launching {kernel_name(self.launch)}") from None
        for buffer in buffers:
            buffer.record(queue, event)

    def _for_unaligned(self) -> Kernel:
        """GPU kernels assume aligned tensors. A view that is not gets a second build, when one is first passed."""
        if self._unaligned is None:
            kernel = Kernel(self.launch, False, self._compiler)
            kernel.prepare()
            self._unaligned = kernel
        return self._unaligned


class Executable:
    def __init__(self, plan: Plan, device: Device, compiler: Compiler) -> None:
        self._kernels = [Kernel(launch, device.family == "gpu", compiler) for launch in all_launches(plan, device)]
        self._prepared = False

    @property
    def source(self) -> str:
        return "\n".join(kernel.source for kernel in self._kernels)

    def run(self, queue: Queue, memories: Mapping[str, Any]) -> None:
        check_process()
        if not self._prepared:  # nothing runs until everything has been built
            for kernel in self._kernels:
                kernel.prepare()
            self._prepared = True
        for kernel in self._kernels:
            try:
                kernel.enqueue(queue, memories)
            except Refused as refusal:
                ran = [
                    tensor for other in self._kernels[: self._kernels.index(kernel)] for tensor in other.launch.tensors
                ]
                if any(tensor.writes and tensor.scratch is None for tensor in ran):
                    raise RefusedMidway(*refusal.args) from None
                raise
