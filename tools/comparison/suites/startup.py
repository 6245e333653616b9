"""A new process that loads a model and answers one request at batch 1, from its start to its exit.

A warm start finds the caches that an earlier process left, and a cold one finds none. Python's own compiled modules are
at hand in both, for both libraries, as they are after `pip install`.
"""

from __future__ import annotations

import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import primlib as pl
from tools.comparison import published
from tools.comparison.mobilenet import mobilenet_v3
from tools.comparison.sides import Side, with_caches_in
from tools.comparison.suite import Contest, Problem, Suite
from tools.comparison.suites.models import FOLDER, minilm_file, minilm_inputs, resnet_file

SCRIPT = Path(__file__).parents[1] / "first_answer.py"
Request = tuple[Path, dict[str, np.ndarray]]  # a model's file, and its inputs


def minilm() -> Request:
    return minilm_file(), minilm_inputs()


def resnet50() -> Request:
    return published.resnet50(), published.image()


def mobilenetv3() -> Request:
    return resnet_file("mobilenetv3", mobilenet_v3()), published.image()


class Starter:
    """Starts the processes of one problem. Their files are in a temporary folder, which goes with this object."""

    def __init__(self, request: Request, threads: int, is_warm: bool) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="primlib-startup-")
        self._folder = Path(self._temporary.name)
        self._model, inputs = request
        self._threads = threads
        self._is_warm = is_warm
        (self._folder / "inputs").mkdir()
        for name, array in inputs.items():
            np.save(self._folder / "inputs" / name, array)

    def start(self, library: str) -> None:
        cache = self._folder / "cache" if self._is_warm else tempfile.mkdtemp(dir=self._folder)
        env = with_caches_in(str(cache)) | {"PYTHONPYCACHEPREFIX": str(FOLDER / "bytecode")}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, SCRIPT, library, str(self._threads), self._model, self._folder]
        subprocess.run(command, env=env, check=True)

    def side(self, name: str) -> Side:
        start = functools.partial(self.start, name)
        return Side(name, start, output=lambda _: np.load(self._folder / "answer.npy"), tolerance=1e-4)


def contest(request: Callable[[], Request], is_warm: bool, engine: pl.Engine) -> Contest:
    """The check of the results comes before any timing, and is the run that warms the caches."""
    starter = Starter(request(), engine.backend.device.compute_units, is_warm)
    return Contest(starter.side("primlib"), [starter.side("ONNX Runtime")])


def _problems(is_warm: bool) -> list[Problem]:
    requests = minilm, resnet50, mobilenetv3
    return [Problem(request.__name__, functools.partial(contest, request, is_warm)) for request in requests]


SUITES = [
    Suite("warm-start", "A process's first answer, warm caches", "ONNX Runtime", lambda: _problems(True), 130),
    Suite("cold-start", "A process's first answer, empty caches", "ONNX Runtime", lambda: _problems(False), 131),
]
