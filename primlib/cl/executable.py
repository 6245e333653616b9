"""A plan's kernels, compiled and ready to enqueue."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from primlib.cl.buffer import Queue
from primlib.cl.compiler import Compiler
from primlib.cl.device import Device
from primlib.cl.driver import cl, translate
from primlib.cl.padding import all_launches
from primlib.cl.plan import Launch, Plan
from primlib.cl.render import ALIGNMENT, kernel_name, render


class Kernel:
    """One launch's source. Setting arguments and enqueueing are two calls, which the lock keeps together."""

    def __init__(self, launch: Launch, aligned: bool, compiler: Compiler) -> None:
        self.launch, self.source = launch, render(launch, aligned)
        self._program = compiler.program(self.source, launch.options)
        self._size = tuple(groups * items for groups, items in zip(launch.grid, launch.group))
        self._scalars = tuple(launch.scalars.values())
        self._handle: Any = None
        self._lock = threading.Lock()

    def enqueue(self, queue: Queue, arguments: list[Any]) -> Any:
        with self._lock:
            try:
                if self._handle is None:
                    self._handle = self._create()
                return self._handle(queue.handle, self._size, self.launch.group, *arguments, *self._scalars)
            except cl.Error as error:
                raise translate(error, f"launching {kernel_name(self.launch)}") from None

    def _create(self) -> Any:
        handle = cl.Kernel(self._program.result(), kernel_name(self.launch))
        index = np.uint32 if self.launch.index_type == "uint" else np.uint64
        handle.set_scalar_arg_dtypes([None, np.uint64] * len(self.launch.tensors) + [index] * len(self._scalars))
        return handle


class Executable:
    """GPU kernels assume aligned tensors. A view that is not gets a second build, the first time that one is passed."""

    def __init__(self, plan: Plan, device: Device, compiler: Compiler) -> None:
        self._aligned, self._compiler = device.family == "gpu", compiler
        self._kernels = [Kernel(launch, self._aligned, compiler) for launch in all_launches(plan, device)]
        self._unaligned: dict[Kernel, Kernel] = {}

    @property
    def source(self) -> str:
        return "\n".join(kernel.source for kernel in self._kernels)

    def run(self, queue: Queue, memories: Mapping[str, Any]) -> None:
        for kernel in self._kernels:
            arguments, buffers, offsets = [], [], 0
            for tensor in kernel.launch.tensors:
                memory = memories[tensor.name if tensor.scratch is None else "scratchpad"]
                buffer = memory._buffer
                offset = buffer.start + memory._offset + (tensor.scratch or 0)
                arguments += [buffer.handle, offset]
                buffers.append(buffer)
                offsets |= offset
            if offsets % ALIGNMENT and self._aligned:
                if kernel not in self._unaligned:
                    self._unaligned[kernel] = Kernel(kernel.launch, False, self._compiler)
                kernel = self._unaligned[kernel]
            event = kernel.enqueue(queue, arguments)
            for buffer in buffers:
                buffer.record(queue, event)
