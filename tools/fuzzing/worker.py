"""Checking problems in another process, so that a crash or a hang is a finding and not the end of the run."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import runpy
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

from primlib.planning.selection import matching
from tools.fuzzing.check import Checker, ImplementationRun, engine
from tools.fuzzing.problem import DEVICES, FuzzProblem
from tools.fuzzing.programs import ProgramChecker

PROBLEMS_PER_PROCESS = 300  # PoCL keeps every program that it has run mapped, so a process is replaced after these


def checker_of(seed: int, is_program: bool) -> Checker | ProgramChecker:
    return ProgramChecker(seed) if is_program else Checker(FuzzProblem.of(seed))


class Worker:
    """The handle of the checking process.

    It sends that process a seed, whether that stands for a program, and how many implementations to skip. For each of
    the others it gets back the kernel family and the name, and then the runs. A message of None says that the process
    is ready for the next seed.
    """

    def __init__(self, timeout: float, plugins: Sequence[str], unoptimised: Sequence[str]) -> None:
        self._timeout = timeout
        self._plugins = plugins
        self._unoptimised = unoptimised
        self._problems_left = 0  # until the process is replaced
        self._process: Any = None

    def check(self, seed: int, is_program: bool) -> list[ImplementationRun]:
        """Run a seed's problem. After a crash or a hang, a new process carries on with the next implementation."""
        runs: list[ImplementationRun] = []
        begun: list[tuple[str, str]] = []
        while True:
            if not self._problems_left:
                self._start()
            self._problems_left -= 1
            skipped = len(begun)
            self._pipe.send((seed, is_program, skipped))
            try:
                for message in iter(self._receive, None):
                    if isinstance(message, ImplementationRun):
                        runs.append(message)
                    else:
                        begun.append(message)
                return runs
            except TimeoutError:
                fault = f"it hung for {self._timeout:g} s"
            except EOFError:
                self._process.join()
                fault = f"the process crashed with status {self._process.exitcode}"
            self._problems_left = 0
            if len(begun) == skipped:
                return [*runs, ImplementationRun("cpu", "the search for implementations", faults=[fault])]
            family, impl = begun[-1]
            runs.append(ImplementationRun(family, impl, faults=[fault]))

    def _start(self) -> None:
        self.close()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, self._plugins, self._unoptimised), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self._pipe.recv()  # the time that it takes to start does not count as a hang
        except EOFError:
            raise SystemExit("tools/fuzz: the process that checks problems did not start") from None
        self._problems_left = PROBLEMS_PER_PROCESS

    def _receive(self) -> Any:
        if not self._pipe.poll(self._timeout):
            raise TimeoutError
        return self._pipe.recv()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def _serve(pipe: Connection, plugins: Sequence[str], unoptimised: Sequence[str]) -> None:
    """Be the checking process."""
    for plugin in plugins:
        runpy.run_path(plugin)
    for family in DEVICES:
        engine(family)
    gc.set_threshold(50_000)  # planning makes many small objects
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(None)
            seed, is_program, skipped = pipe.recv()
            for message in _messages(checker_of(seed, is_program), skipped, unoptimised):
                pipe.send(message)


def _messages(
    checker: Checker | ProgramChecker, skipped: int, unoptimised: Sequence[str]
) -> Iterator[tuple[str, str] | ImplementationRun]:
    """Yield the kernel family and the name of each implementation, followed by its runs."""
    for family, name in checker.targets()[skipped:]:
        yield family, name
        is_unoptimised = matching([name], unoptimised)
        with mock.patch.dict(os.environ, {"PYOPENCL_BUILD_OPTIONS": "-cl-opt-disable"} if is_unoptimised else {}):
            yield from checker.runs(family, name)
