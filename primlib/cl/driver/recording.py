"""Recordings: the launches of many bound kernels, in the form that costs least to repeat.

On PoCL's CPU device, neighbouring kernels share a launch (shared_launch.py). Elsewhere each keeps its own, and the
driver repeats them from a command buffer if it can (command_buffer.py).
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from primlib.cl import early_calls
from primlib.cl.calls import KernelCall
from primlib.cl.device import Device
from primlib.cl.driver import command_buffer, outlining, shared_launch
from primlib.cl.driver.buffer import OpenCLBuffer, OpenCLQueue
from primlib.cl.driver.compiler import Compiler
from primlib.cl.driver.executable import BoundKernels, Kernel, OpenCLExecutable
from primlib.cl.driver.opencl import check_process, cl, keep_in_forks, translate
from primlib.cl.driver.program import KernelProgram
from primlib.cl.driver.shared_launch import MAX_ARGUMENTS, MAX_BUFFERS, ChangingMemory, SharedLaunch, TaskStep
from primlib.cl.driver.tasks import find_task, has_task_functions
from primlib.runtime.threads import start_thread

Changing = Mapping[BoundKernels, Collection[str]]  # the arguments that will get other memories


class _BoundLaunch(NamedTuple):
    owner: int  # the number of its executable
    launch: tuple[Any, tuple[int, ...], tuple[int, ...]]
    step: TaskStep | None  # if it can share a launch


class LaunchList:
    """A recording: a flat list of launches, with all their buffers."""

    def __init__(self, executables: Sequence[BoundKernels], changing: Changing, tries_command_buffer: bool) -> None:
        self.launches: list[tuple[Any, tuple[int, ...], tuple[int, ...]]] = []
        self._changing = [bound for bound in executables if bound in changing]
        self._steady_buffers = {buffer for bound in executables if bound not in changing for buffer in bound.buffers}
        self.buffers: set[OpenCLBuffer] = set()
        self.shared: list[range] = []
        self._shared_launches: list[SharedLaunch] = []
        self._tries_command_buffer = tries_command_buffer
        self._command_buffer: command_buffer.CommandBuffer | None = None
        self._last_queue: OpenCLQueue | None = None
        keep_in_forks(self)

    def add_shared(self, launch: SharedLaunch, owners: range) -> None:
        self._shared_launches.append(launch)
        self.launches.append(launch.launch)
        self._steady_buffers.add(launch.counters)
        self.shared.append(owners)

    def follow_memories(self) -> None:
        """A kernel's own launch has been given them already."""
        self.buffers = self._steady_buffers.union(*(bound.buffers for bound in self._changing))
        for launch in self._shared_launches:
            launch.follow_memories()

    @property
    def is_one_launch(self) -> bool:
        return len(self.launches) == 1

    def enqueue(self, queue: OpenCLQueue) -> None:
        event = self._enqueue_command_buffer(queue) if self._tries_command_buffer else None
        if event is None:
            queue.replay([self])
            return
        for buffer in self.buffers:
            buffer.record(queue, event)
        queue.flush()

    def _enqueue_command_buffer(self, queue: OpenCLQueue) -> Any:
        """The run's event, or None if it is still to be enqueued. A queue gets a command buffer when it comes again."""
        check_process()
        if queue is not self._last_queue:
            self._last_queue, self._command_buffer = queue, None
            return None
        handle = queue.handle  # from here on, the queue waits for the copies to the device
        self._command_buffer = self._command_buffer or command_buffer.record(self.launches, handle)
        self._tries_command_buffer = self._command_buffer is not None
        return self._command_buffer and self._command_buffer.enqueue()

    def run(self, queue: OpenCLQueue) -> None:
        check_process()
        [launch] = self.launches
        try:
            cl.enqueue_nd_range_kernel(queue.handle, *launch)
            queue.finish()
        except cl.Error as error:
            raise translate(error, f"launching {launch[0].function_name}") from None


class OpenCLRecorder:
    """Makes the recordings of one device."""

    def __init__(
        self, context: Any, handle: Any, compiler: Compiler, device: Device, may_compile_ahead: Callable[[], bool]
    ) -> None:
        self.threads = device.compute_units  # the work-groups of a shared launch
        self._new_queue = functools.partial(OpenCLQueue, context, handle)
        self._compiler = compiler
        self._may_compile_ahead = may_compile_ahead
        self._may_share = has_task_functions(device, handle)
        self._scheduler: KernelProgram | None = None
        self._searching = threading.Lock()  # held by the thread that is finding task functions

    @property
    def follows_memories(self) -> bool:
        """A command buffer cannot."""
        return self._may_share

    @functools.cached_property
    def _queue(self) -> OpenCLQueue:
        return self._new_queue()

    def prepare(self, executables: Sequence[OpenCLExecutable]) -> None:
        check_process()
        self._find_tasks(self._lacking_tasks(kernel for each in executables for kernel in each.launched))

    def is_ready(self, executables: Sequence[BoundKernels]) -> bool:
        check_process()
        lacking = self._lacking_tasks(kernel for bound in executables for kernel in bound.kernels)
        if lacking and not self._searching.locked() and threading.main_thread().is_alive():
            start_thread(functools.partial(self._find_tasks, lacking, stops_at_exit=True), "compiler")
        return not lacking

    def _lacking_tasks(self, kernels: Iterable[Kernel]) -> dict[KernelProgram, KernelCall]:
        """The programs whose task functions have not been looked for, and the scheduler if it has never run."""
        candidates = [kernel for kernel in kernels if self._may_share and outlining.may_be_outlined(kernel.call)]
        if len(candidates) < 2:
            return {}
        call = shared_launch.scheduler_call(self.threads)
        if self._scheduler is None:
            if not self._may_compile_ahead() and not self._compiler.has_stored(call):
                return {}
            self._scheduler = self._compiler.program(call)
        calls = {kernel.program: kernel.call for kernel in candidates} | {self._scheduler: call}
        return {program: call for program, call in calls.items() if program.task is None}

    def _find_tasks(self, lacking: dict[KernelProgram, KernelCall], stops_at_exit: bool = False) -> None:
        with self._searching:
            for program, call in lacking.items():
                if stops_at_exit and not threading.main_thread().is_alive():
                    return
                find_task(program, call, self._queue.handle)

    def record(self, executables: Sequence[BoundKernels], changing: Changing) -> LaunchList:
        check_process()
        recording = LaunchList(executables, changing, tries_command_buffer=not self._may_share)
        scheduler = self._scheduler
        can_share = scheduler is not None and bool(scheduler.task)
        for run in _runs(_bound_launches(executables, changing, can_share)):
            if len(run) == 1:
                recording.launches.append(run[0].launch)
                continue
            assert scheduler is not None
            try:
                launch = SharedLaunch([each.step for each in run if each.step], scheduler, self.threads, self._queue)
            except cl.Error as error:
                raise translate(error, "preparing a shared launch") from None
            recording.add_shared(launch, range(run[0].owner, run[-1].owner + 1))
        recording.follow_memories()
        return recording


def _bound_launches(executables: Sequence[BoundKernels], changing: Changing, can_share: bool) -> Iterator[_BoundLaunch]:
    for owner, bound in enumerate(executables):
        for kernel, launch in zip(bound.kernels, bound.launches):
            yield _BoundLaunch(owner, launch, _task_step(kernel, bound, changing.get(bound, ())) if can_share else None)


def _task_step(kernel: Kernel, bound: BoundKernels, changing: Collection[str]) -> TaskStep | None:
    arguments, buffers, _ = kernel.arguments(bound.memories)
    if not kernel.program.task or len(arguments) > MAX_ARGUMENTS:
        return None
    memories: list[OpenCLBuffer | ChangingMemory] = list(buffers)
    for position, (name, start) in enumerate(kernel.call.locations):
        if name in changing:
            memories[position] = ChangingMemory(bound, name)
            arguments[2 * position : 2 * position + 2] = None, start
    takes_early_calls = early_calls.DECLARATION in kernel.call.source
    return TaskStep(kernel.program, kernel.call.global_size, arguments, memories, takes_early_calls)


def _runs(launches: Iterable[_BoundLaunch]) -> list[list[_BoundLaunch]]:
    """The launches in runs that can share one. A kernel without a task function is alone in its run."""
    runs: list[list[_BoundLaunch]] = []
    buffers: set[OpenCLBuffer | ChangingMemory] = set()  # of the last run
    for launch in launches:
        own = launch.step.passed_buffers if launch.step else set()
        if runs and runs[-1][-1].step and launch.step and len(buffers | own) <= MAX_BUFFERS:
            runs[-1].append(launch)
            buffers |= own
        else:
            runs.append([launch])
            buffers = own
    return runs
