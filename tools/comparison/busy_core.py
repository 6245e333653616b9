"""Whole models while another process keeps one core busy, in primlib and in ONNX Runtime.

A time is the mean of all runs. The fastest run would be one that the busy process happened to miss.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import primlib as pl
from primlib.interop.onnx import load
from primlib.runtime import settings
from tools.comparison.sides import Side
from tools.comparison.suite import Contest
from tools.comparison.suites import models
from tools.comparison.timing import PAUSE

TURN = 0.25  # seconds that a side runs in each round
BUSY_LOOP = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(10**5))"
Inputs = dict[str, np.ndarray]


def report(engine: pl.Engine, rounds: int, match: re.Pattern[str]) -> Iterator[str]:
    for name, pose in ("resnet50", _resnet), ("minilm", _minilm):
        if not match.search(name):
            continue
        contest = _contest(engine, *pose())
        contest.verify(name)
        idle, busy = np.mean([_round(contest.sides) for _ in range(rounds)], axis=0) * 1e3
        yield f"{name:40} {'idle, ms':>9} {'busy, ms':>9} {'loss':>6}"
        for side, idle_ms, busy_ms in zip(contest.sides, idle, busy):
            yield f"{side.name:40} {idle_ms:9.2f} {busy_ms:9.2f} {busy_ms / idle_ms:5.2f}x"


def _resnet() -> tuple[Path, Inputs, dict[str, int]]:
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    return models.resnet_file("resnet50", models.pretrained_resnet("resnet50")), {"x": image}, {"batch": 1}


def _minilm() -> tuple[Path, Inputs, dict[str, int]]:
    return models.minilm_file(), models.minilm_inputs(), {"batch_size": 1, "sequence_length": models.TOKENS}


def _contest(engine: pl.Engine, path: Path, inputs: Inputs, dims: dict[str, int]) -> Contest:
    def primlib(name: str, records: str) -> Side:
        with mock.patch.dict(os.environ, {settings.RECORD: records}):
            model = load(path, engine, dims=dims)
            model.run(inputs)
            model.program(inputs).prepare()
        return _side(name, lambda: next(iter(model.run(inputs).values())))

    def onnxruntime(name: str, entries: dict[str, str]) -> Side:
        session = models.onnxruntime_session(path, entries)
        return _side(name, lambda: session.run(None, inputs)[0])

    peers = [
        onnxruntime("ONNX Runtime", {}),
        onnxruntime("ONNX Runtime, dynamic blocks", {"session.dynamic_block_base": "4"}),  # its own remedy
        primlib("primlib, a launch for each kernel", "0"),
    ]
    return Contest(primlib("primlib", "1"), peers)


def _side(name: str, run: Callable[[], Any]) -> Side:
    for _ in range(3):
        run()
    return Side(name, run, tolerance=1e-4)


def _round(sides: list[Side]) -> tuple[list[float], list[float]]:
    """The seconds of a run of each side, first without the busy process and then with it."""
    idle = [_mean_time(side) for side in sides]
    with _busy_process():
        return idle, [_mean_time(side) for side in sides]


def _mean_time(side: Side) -> float:
    time.sleep(PAUSE)
    side.start()  # the other sides have had the caches
    start, runs = time.perf_counter(), 0
    while time.perf_counter() < start + TURN:
        side.start()
        runs += 1
    return (time.perf_counter() - start) / runs


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    """A process that computes on the last of this one's cores. It ends with the block, or with this process."""
    with subprocess.Popen([sys.executable, "-S", "-c", BUSY_LOOP], stdout=subprocess.PIPE) as process:
        try:
            os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            assert process.stdout
            process.stdout.readline()
            yield
        finally:
            process.kill()
