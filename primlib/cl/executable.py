"""A plan's kernels, compiled and ready to enqueue."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from primlib.backend import RefusedMidway
from primlib.cl.buffer import Queue, elapsed_ms
from primlib.cl.compiler import Compiler, claim_compile_ms
from primlib.cl.driver import build_log, check_process, cl, translate, translate_refusal
from primlib.cl.render import ALIGNMENT, kernel_name, render
from primlib.cl.steps import Step
from primlib.errors import Refused
from primlib.profiling import KernelInfo


class Kernel:
    """One launch's source. Setting arguments and enqueueing are two calls, which the lock keeps together."""

    def __init__(self, step: Step, compiler: Compiler) -> None:
        launch = step.launch
        self.launch, self.name, self.source = launch, kernel_name(launch), render(launch, step.aligned)
        self._step, self._compiler, self._program = step, compiler, compiler.program(self.source, launch)
        self._places, self._size, self._scalars = step.places, step.global_size, tuple(launch.scalars.values())
        self._handle: Any = None
        self._compile_ms: float | None = None
        self._unaligned: Kernel | None = None
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Wait for the build."""
        with self._lock:
            if self._handle is None:
                try:
                    self._handle = self._create()
                except cl.Error as error:
                    raise translate_refusal(error, f"creating {self.name}", self.source, self._log()) from None

    def info(self) -> KernelInfo:
        self.prepare()
        kinds = cl.kernel_work_group_info.LOCAL_MEM_SIZE, cl.kernel_work_group_info.PRIVATE_MEM_SIZE
        local, private = (self._handle.get_work_group_info(kind, self._handle.context.devices[0]) for kind in kinds)
        return KernelInfo(self.name, self._size, self.launch.group, local, private, self._compile_ms, self._log())

    def _log(self) -> str:
        program = self._program.result()
        return build_log(program, program.context)

    def _create(self) -> Any:
        handle = cl.Kernel(self._program.result(), self.name)
        self._compile_ms = self._compile_ms or claim_compile_ms(self._program.result())
        # A GPU's driver refuses too much local memory by itself; PoCL aborts. The group size is left to the launch:
        # NVIDIA reports a limit of 256 for kernels that run with more.
        device = handle.context.devices[0]
        needed, limit = (
            handle.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device),
            device.local_mem_size,
        )
        if needed > limit and device.type == cl.device_type.CPU:
            refusal = Refused(f"{self.name} needs {needed} bytes of local memory; the device has {limit}")
            refusal.source = self.source
            raise refusal
        index = np.uint32 if self.launch.index_type == "uint" else np.uint64
        handle.set_scalar_arg_dtypes([None, np.uint64] * len(self._places) + [index] * len(self._scalars))
        return handle

    def _arguments(self, memories: Mapping[str, Any]) -> tuple[Kernel, list[Any], list[Any]]:
        """The kernel that suits these memories, its arguments, and their buffers."""
        arguments: list[Any] = []
        buffers, offsets = [], 0
        for name, start in self._places:
            memory = memories[name]
            buffer = memory._buffer
            offset = buffer.start + memory._offset + start
            arguments += (buffer.handle, offset)
            buffers.append(buffer)
            offsets |= offset
        kernel = self._for_unaligned() if offsets % ALIGNMENT and self._step.aligned else self
        return kernel, [*arguments, *self._scalars], buffers

    def bound(self, memories: Mapping[str, Any]) -> tuple[Any, ...]:
        """A handle of its own with the arguments set, and the sizes to launch it with."""
        kernel, arguments, _ = self._arguments(memories)
        handle = kernel._create()
        handle.set_args(*arguments)
        return handle, self._size, self.launch.group

    def enqueue(self, queue: Queue, memories: Mapping[str, Any]) -> None:
        kernel, arguments, buffers = self._arguments(memories)
        with kernel._lock:
            try:
                event = kernel._handle(queue.handle, self._size, self.launch.group, *arguments)
            except cl.Error as error:
                raise translate_refusal(error, f"launching {self.name}", self.source, self._log()) from None
        if queue.timers is not None:
            queue.timers.append((self.name, functools.partial(elapsed_ms, event)))
        for buffer in buffers:
            buffer.record(queue, event)

    def _for_unaligned(self) -> Kernel:
        """GPU kernels assume aligned tensors. A view that is not gets a second build, when one is first passed."""
        if self._unaligned is None:
            kernel = Kernel(replace(self._step, aligned=False), self._compiler)
            kernel.prepare()
            self._unaligned = kernel
        return self._unaligned


class Executable:
    def __init__(self, steps: Iterable[Step], compiler: Compiler) -> None:
        self._kernels = [Kernel(step, compiler) for step in steps]
        self._prepared = False

    @property
    def source(self) -> str:
        return "\n".join(kernel.source for kernel in self._kernels)

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        check_process()
        return tuple(kernel.info() for kernel in self._kernels)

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
                    midway = RefusedMidway(*refusal.args)
                    vars(midway).update(vars(refusal))
                    raise midway from None
                raise

    def bound(self, queue: Queue, memories: Mapping[str, Any]) -> Callable[[], None]:
        check_process()
        launches = [kernel.bound(memories) for kernel in self._kernels]

        def run() -> None:
            check_process()
            try:
                for launch in launches:
                    cl.enqueue_nd_range_kernel(queue.handle, *launch)
            except cl.Error as error:
                raise translate(error, f"launching {launch[0].function_name}") from None

        return run
