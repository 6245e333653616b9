"""A plan's kernels, compiled and ready to enqueue."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.driver import pocl
from primlib.cl.driver.buffer import OpenCLBuffer, OpenCLQueue, elapsed_ms
from primlib.cl.driver.compiler import Compiler
from primlib.cl.driver.direct_calls import DirectCalls
from primlib.cl.driver.opencl import check_process, cl, keep_in_forks, translate
from primlib.errors import BuildFailed, Refused
from primlib.runtime.backend import RefusedMidway, Regions, Timer
from primlib.runtime.profiling import KernelInfo
from primlib.runtime.scratch import ALIGNMENT


class Kernel:
    """One kernel call with its compiled program, which other calls with the same source share."""

    def __init__(self, call: KernelCall, compiler: Compiler, is_second_build: bool = False) -> None:
        self.call = call
        self.is_second_build = is_second_build  # for unaligned views, where the plan's own assumes aligned ones
        self.program = compiler.program(call)
        self.has_run = False
        self._compiler = compiler
        self._compile_ms: float | None = None
        self._unaligned: Kernel | None = None

    def prepare(self) -> None:
        """Wait for the build."""
        self._compile_ms = self.program.prepare() or self._compile_ms

    def resized(self, grid: tuple[int, ...], scalars: tuple[int, ...]) -> Kernel:
        """The same program, launched over another grid with other scalars."""
        kernel = copy.copy(self)
        kernel.call = self.call.resized(grid, scalars)
        kernel._unaligned = None
        if pocl.is_wide(kernel.call.global_size) != pocl.is_wide(self.call.global_size):  # PoCL has code for each
            kernel.program = self._compiler.program(kernel.call)
            kernel.has_run = False
        return kernel

    def info(self) -> KernelInfo:
        self.prepare()
        call, program = self.call, self.program
        return KernelInfo(call.name, call.global_size, call.local_size, *program.memory, self._compile_ms, program.log)

    def enqueue(self, queue: OpenCLQueue, memories: Regions, timers: list[Timer] | None) -> None:
        arguments, buffers, fits = self.arguments(memories)
        kernel = self if fits else self._build_unaligned()
        event = kernel.program.launch(queue.handle, self.call.global_size, arguments)
        queue.last_event = event
        kernel.has_run = True
        if timers is not None:
            timers.append(Timer(self.call.name, keep_in_forks(functools.partial(elapsed_ms, event))))
        for buffer in buffers:
            buffer.record(queue, event)

    def arguments(self, memories: Regions) -> tuple[list[Any], list[OpenCLBuffer], bool]:
        """The kernel's arguments, the buffers among them, and whether they are as aligned as its source assumes."""
        arguments: list[Any] = []
        buffers = []
        offset_bits = 0  # the low bits are zero only if they are in every offset
        for name, start in self.call.locations:
            memory = memories[name]
            buffer = memory.buffer
            offset = buffer.start + memory.offset + start
            arguments += (buffer.handle, offset)
            buffers.append(buffer)
            offset_bits |= offset
        arguments += self.call.scalars
        return arguments, buffers, not self.call.aligned or offset_bits % ALIGNMENT == 0

    def variant(self, fits: bool) -> Kernel | None:
        """The build that takes arguments which do or do not fit this one's alignment, if it exists."""
        return self if fits else self._unaligned

    def _build_unaligned(self) -> Kernel:
        """The second build of a GPU kernel, for views that are not aligned. It is made when one is first passed."""
        if self._unaligned is None:
            kernel = Kernel(self.call.for_unaligned_tensors(), self._compiler, is_second_build=True)
            kernel.prepare()
            self._unaligned = kernel
        return self._unaligned


class OpenCLExecutable:
    """A plan's kernels. They start to compile at once, in the background."""

    def __init__(self, calls: Iterable[KernelCall], compiler: Compiler) -> None:
        self._kernels = [Kernel(call, compiler) for call in calls]
        self._is_prepared = False
        self._direct_calls = _direct_calls(self._kernels)

    @property
    def calls(self) -> list[KernelCall]:
        return [kernel.call for kernel in self._kernels]

    @property
    def launched(self) -> list[Kernel]:
        return self._kernels

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(kernel.call.source for kernel in self._kernels)

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        check_process()
        return tuple(kernel.info() for kernel in self._kernels)

    @property
    def ready(self) -> bool:
        return all(kernel.program.is_done for kernel in self._kernels)

    def resized(self, extents: Sequence[tuple[tuple[int, ...], tuple[int, ...]]]) -> OpenCLExecutable:
        executable = copy.copy(self)
        executable._kernels = [kernel.resized(*extent) for kernel, extent in zip(self._kernels, extents, strict=True)]
        executable._is_prepared = self._is_prepared and all(kernel.has_run for kernel in executable._kernels)
        executable._direct_calls = _direct_calls(executable._kernels)
        return executable

    def run(self, queue: OpenCLQueue, memories: Regions, timers: list[Timer] | None = None) -> None:
        check_process()
        if timers is None and self._direct_calls.try_to_run(queue, memories):
            return
        if not self._is_prepared:  # nothing runs until everything has been built
            for kernel in self._kernels:
                kernel.prepare()
            self._is_prepared = True
        for position, kernel in enumerate(self._kernels):
            try:
                kernel.enqueue(queue, memories, timers)
            except (Refused, BuildFailed) as refusal:
                if not any(earlier.call.writes_output for earlier in self._kernels[:position]):
                    raise
                midway = RefusedMidway(*refusal.args)
                vars(midway).update(vars(refusal))  # its code, source and log
                raise midway from None
        queue.flush()

    def bind(self, memories: Regions) -> BoundKernels | None:
        """Bind the kernels, if the driver has accepted a launch of each and its binary has gone to the cache."""
        check_process()
        variants = []
        for kernel in self._kernels:
            _, _, fits = kernel.arguments(memories)
            variant = kernel.variant(fits)
            if variant is None or not variant.has_run or not variant.program.try_store():
                return None
            variants.append(variant)
        return BoundKernels(variants, memories)


def _direct_calls(kernels: list[Kernel]) -> DirectCalls:
    return DirectCalls([(kernel.call, kernel.program) for kernel in kernels])


class BoundKernels:
    """Kernel objects that nobody else launches, so that their arguments stay set. `OpenCLQueue.replay` runs them."""

    def __init__(self, kernels: list[Kernel], memories: Regions) -> None:
        self.kernels = kernels
        self.memories = memories
        self.launches: list[tuple[Any, tuple[int, ...], tuple[int, ...]]] = []  # the arguments of an enqueue
        for kernel in kernels:
            handle = kernel.program.new_kernel()
            arguments, _, _ = kernel.arguments(memories)
            try:
                handle.set_args(*arguments)
            except cl.Error as error:
                raise translate(error, f"binding {kernel.call.name}") from None
            self.launches.append((handle, kernel.call.global_size, kernel.call.local_size))
        self.buffers = {memory.buffer for memory in memories.values()}
        keep_in_forks(self)

    def rebind(self, memories: Regions, changed: Collection[str]) -> bool:
        """The result is False where the new memories' alignment may call for the other build of a kernel."""
        check_process()
        if any(kernel.is_second_build for kernel in self.kernels):
            return False
        for kernel, (handle, _, _) in zip(self.kernels, self.launches):
            for position, (name, start) in enumerate(kernel.call.locations):
                if name not in changed:
                    continue
                memory = memories[name]
                offset = memory.buffer.start + memory.offset + start
                if kernel.call.aligned and offset % ALIGNMENT:
                    return False
                handle.set_arg(2 * position, memory.buffer.handle)
                handle.set_arg(2 * position + 1, np.uint64(offset))
        self.memories = memories
        self.buffers = {memory.buffer for memory in memories.values()}
        return True
