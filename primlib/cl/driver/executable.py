"""A plan's kernels, compiled and ready to enqueue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from primlib.cl.codegen.render import kernel_name, render
from primlib.cl.driver.buffer import OpenCLQueue, elapsed_ms
from primlib.cl.driver.compiler import Compiler
from primlib.cl.driver.opencl import check_process, cl, keep_in_forks, translate
from primlib.cl.plan import ALIGNMENT
from primlib.cl.steps import Step
from primlib.errors import Refused
from primlib.runtime.backend import RefusedMidway
from primlib.runtime.profiling import KernelInfo


class Kernel:
    """One launch of a program."""

    def __init__(self, step: Step, compiler: Compiler) -> None:
        launch = step.launch
        self.launch, self.name, self.source = launch, kernel_name(launch), render(launch, step.aligned)
        self._step, self._compiler, self._program = step, compiler, compiler.program(self.source, launch)
        self._items, self._scalars = step.global_size, tuple(launch.scalars.values())
        self._compile_ms: float | None = None
        self._unaligned: Kernel | None = None

    def prepare(self) -> None:
        """Wait for the build."""
        self._compile_ms = self._program.prepare() or self._compile_ms

    def info(self) -> KernelInfo:
        self.prepare()
        program = self._program
        return KernelInfo(self.name, self._items, self.launch.group, *program.memory, self._compile_ms, program.log)

    def enqueue(self, queue: OpenCLQueue, memories: Mapping[str, Any]) -> None:
        kernel, arguments, buffers = self._arguments(memories)
        event = kernel._program.launch(queue.handle, self._items, arguments)
        if queue.timers is not None:
            queue.timers.append((self.name, keep_in_forks(functools.partial(elapsed_ms, event))))
        for buffer in buffers:
            buffer.record(queue, event)

    def bound(self, memories: Mapping[str, Any]) -> tuple[Any, ...]:
        """A kernel object of its own with the arguments set, and the sizes to launch it with."""
        kernel, arguments, _ = self._arguments(memories)
        handle = kernel._program.own_kernel()
        handle.set_args(*arguments)
        return handle, self._items, self.launch.group

    def _arguments(self, memories: Mapping[str, Any]) -> tuple[Kernel, list[Any], list[Any]]:
        """The kernel that suits these memories, its arguments, and their buffers."""
        arguments: list[Any] = []
        buffers, offsets = [], 0
        for name, start in self._step.places:
            memory = memories[name]
            buffer = memory._buffer
            offset = buffer.start + memory._offset + start
            arguments += (buffer.handle, offset)
            buffers.append(buffer)
            offsets |= offset
        arguments += self._scalars
        return self._for_unaligned() if offsets % ALIGNMENT and self._step.aligned else self, arguments, buffers

    def _for_unaligned(self) -> Kernel:
        """GPU kernels assume aligned tensors. A view that is not gets a second build, when one is first passed."""
        if self._unaligned is None:
            kernel = Kernel(replace(self._step, aligned=False), self._compiler)
            kernel.prepare()
            self._unaligned = kernel
        return self._unaligned


class OpenCLExecutable:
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

    def run(self, queue: OpenCLQueue, memories: Mapping[str, Any]) -> None:
        check_process()
        if not self._prepared:  # nothing runs until everything has been built
            for kernel in self._kernels:
                kernel.prepare()
            self._prepared = True
        for position, kernel in enumerate(self._kernels):
            try:
                kernel.enqueue(queue, memories)
            except Refused as refusal:
                ran = (tensor for earlier in self._kernels[:position] for tensor in earlier.launch.tensors)
                if any(tensor.writes and tensor.scratch is None for tensor in ran):
                    midway = RefusedMidway(*refusal.args)
                    vars(midway).update(vars(refusal))
                    raise midway from None
                raise

    def bound(self, queue: OpenCLQueue, memories: Mapping[str, Any]) -> Callable[[], None]:
        """See `Primitive._bound`."""
        check_process()
        launches = [kernel.bound(memories) for kernel in self._kernels]

        def run() -> None:
            check_process()
            try:
                for launch in launches:
                    cl.enqueue_nd_range_kernel(queue.handle, *launch)
            except cl.Error as error:
                raise translate(error, f"launching {launch[0].function_name}") from None

        return keep_in_forks(run)
