"""Checking in another process, so that a crash or a hang is a finding and not the end of the run."""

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
from tools.fuzzing.check import Checker, Run, engine, targets
from tools.fuzzing.problem import DEVICES, Problem

LIFE = 1000  # problems; PoCL keeps every program that it has run mapped


class Worker:
    def __init__(self, timeout: float, plugins: Sequence[str], unoptimised: Sequence[str]) -> None:
        self._timeout, self._settings = timeout, (plugins, unoptimised)
        self._left = 0  # problems until the process is replaced
        self._process: Any = None

    def check(self, seed: int) -> list[Run]:
        """After a crash or a hang, a new process carries on with the next implementation."""
        runs: list[Run] = []
        begun: list[tuple[str, str]] = []
        while True:
            if not self._left:
                self._start()
            self._left -= 1
            self._pipe.send((seed, skipped := len(begun)))
            try:
                while message := self._receive():
                    (runs if isinstance(message, Run) else begun).append(message)
                return runs
            except TimeoutError:
                fault = f"it hung for {self._timeout:g} s"
            except EOFError:
                self._process.join()
                fault = f"the process crashed with status {self._process.exitcode}"
            self._left = 0
            if len(begun) == skipped:
                return [*runs, Run("cpu", "the search for implementations", faults=[fault])]
            runs.append(Run(*begun[-1], faults=[fault]))

    def _start(self) -> None:
        self.close()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._settings), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self._pipe.recv()  # the time that it takes to start does not count as a hang
        except EOFError:
            raise SystemExit("tools/fuzz: the process that checks problems did not start") from None
        self._left = LIFE

    def _receive(self) -> Any:
        if not self._pipe.poll(self._timeout):
            raise TimeoutError
        return self._pipe.recv()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def _serve(pipe: Connection, plugins: Sequence[str], unoptimised: Sequence[str]) -> None:
    for plugin in plugins:
        runpy.run_path(plugin)
    for family in DEVICES:
        engine(family)
    gc.set_threshold(50_000)  # planning makes many small objects
    with contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            pipe.send(None)
            seed, skipped = pipe.recv()
            for message in _messages(Problem.of(seed), skipped, unoptimised):
                pipe.send(message)


def _messages(problem: Problem, skipped: int, unoptimised: Sequence[str]) -> Iterator[tuple[str, str] | Run]:
    """The family and name of each implementation, followed by its runs."""
    checker = Checker(problem)
    for family, implementation in targets(problem)[skipped:]:
        yield family, implementation.name
        hurries = matching([implementation.name], unoptimised)
        with mock.patch.dict(os.environ, {"PYOPENCL_BUILD_OPTIONS": "-cl-opt-disable"} if hurries else {}):
            yield from checker.runs(family, implementation)
