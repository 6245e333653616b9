"""An embedding service: all-MiniLM-L6-v2 from ONNX, with another batch and length in nearly every request.

Each side is a new process (see `server`), and the sides take turns with each request. primlib's disk caches lie in a
temporary folder. The first process finds them empty. The timed one follows it with *other* random requests.
"""

from __future__ import annotations

import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from unittest import mock

import numpy as np

import primlib as pl
from primlib.cl.driver import compiler
from primlib.interop.onnx import load
from tools.comparison.server import SIDES, tokens
from tools.comparison.sides import Side, with_caches_in
from tools.comparison.suite import WrongResult
from tools.comparison.timing import best_times

REQUESTS = 200
MAX_BATCH = 16
LENGTHS = (5, 256)
TOLERANCE = 1e-4
PAUSE = 0.005  # seconds between two sides, for the threads of the first to stop spinning
STALL = (3, 0.02)  # a request stalls if it takes more than this many times the peer's, plus so many seconds
STEADY_SHAPES = ((1, 20), (1, 128), (4, 77), (16, 200))
Shape = tuple[int, int]


class Server:
    """A side's process, and its replies so far."""

    def __init__(self, process: subprocess.Popen[str], side: str) -> None:
        self.side = side
        self._process = process
        self.load_seconds = self._read()["seconds"]
        self.replies: list[dict[str, Any]] = []

    def ask(self, shape: Shape) -> None:
        print(json.dumps(shape), file=self._process.stdin, flush=True)
        self.replies.append(self._read())

    def _read(self) -> Any:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise WrongResult(f"the process of {self.side} ended with status {self._process.wait()}")
        return json.loads(line)

    @property
    def seconds(self) -> np.ndarray:
        return np.array([reply["seconds"] for reply in self.replies])

    @property
    def first_answer(self) -> float:
        """The seconds from before the imports to the first answer."""
        return self.load_seconds + self.seconds[0]

    @property
    def megabytes(self) -> float:
        return self.replies[-1]["resident"] / 2**20


@contextmanager
def started(side: str, model: str, threads: int, caches: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "tools.comparison.server", side, model, str(threads)]
    environment = with_caches_in(caches)
    root, pipe = Path(__file__).parents[2], subprocess.PIPE
    with subprocess.Popen(command, cwd=root, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        yield Server(process, side)


def random_shapes(seed: int, count: int) -> list[Shape]:
    random = np.random.default_rng(seed)
    batches = random.integers(1, MAX_BATCH, count, endpoint=True)
    lengths = random.integers(*LENGTHS, count, endpoint=True)
    return list(zip(batches.tolist(), lengths.tolist()))


def serve(sides: Sequence[str], shapes: Sequence[Shape], model: str, threads: int, caches: str) -> list[Server]:
    """Start each side, and put each request to all of them. Their answers must agree."""
    with ExitStack() as stack:
        servers = [stack.enter_context(started(side, model, threads, caches)) for side in sides]
        for shape in shapes:
            for server in servers:
                time.sleep(PAUSE)
                server.ask(shape)
                if not np.allclose(server.replies[-1]["sample"], servers[0].replies[-1]["sample"], 0, TOLERANCE):
                    raise WrongResult(f"{server.side} differs from {servers[0].side} on the shape {shape}")
    return servers


def report(engine: pl.Engine, rounds: int, requests: int = REQUESTS) -> Iterator[str]:
    """Yield the lines of the benchmark as they are measured."""
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    threads = engine.backend.device.compute_units
    with tempfile.TemporaryDirectory() as caches:
        [cold] = serve(["primlib"], random_shapes(0, requests), model, threads, caches)
        programs = sum(path.is_file() for path in Path(caches, compiler.FORMAT).rglob("[!.]*"))
        yield f"from empty caches: first answer after {cold.first_answer:.2f} s, {programs} programs compiled"
        servers = serve(list(SIDES), random_shapes(1, requests), model, threads, caches)
        yield from warm_lines(servers)
        [largest] = serve(["primlib"], [(MAX_BATCH, LENGTHS[1])] * 2, model, threads, caches)
        ratio = servers[0].megabytes / largest.megabytes
        yield f"resident memory: {ratio:.2f}x the {largest.megabytes:.0f} MB of the largest shape alone"
    yield from steady_lines(model, engine, rounds)


def warm_lines(servers: Sequence[Server]) -> Iterator[str]:
    ours, *peers = servers
    yield f"{'from warm caches':16} {'load, s':>8} {'first, s':>9} {'requests, s':>12} {'resident, MB':>13}"
    for own in servers:
        times = f"{own.load_seconds:8.2f} {own.seconds[0]:9.2f} {own.seconds.sum():12.2f}"
        yield f"{own.side:16} {times} {own.megabytes:13.0f}"
    peer = min(peers, key=lambda server: server.seconds.sum())
    with_load = min(own.load_seconds + own.seconds.sum() for own in peers) / (ours.load_seconds + ours.seconds.sum())
    yield f"speed over {peer.side}: {peer.seconds.sum() / ours.seconds.sum():.2f}x, and {with_load:.2f}x with the load"
    factor, margin = STALL
    stalls = np.flatnonzero(ours.seconds > factor * peer.seconds + margin)
    listed = [f"number {i + 1} ({ours.seconds[i] * 1e3:.0f} ms against {peer.seconds[i] * 1e3:.0f})" for i in stalls]
    yield f"requests over {factor}x the peer's plus {margin * 1e3:.0f} ms: {', '.join(listed) or 'none'}"


def steady_lines(model: str, engine: pl.Engine, rounds: int) -> Iterator[str]:
    """Compare the kernels that serve all sizes with the exact ones, on shapes that have run before."""
    ratios = []
    with mock.patch("primlib.planning.takeover.RUNS_BEFORE_TRIAL", 0):  # so that the shared kernels stay
        shared, exact = load(model, engine), load(model, engine)
        for shape in STEADY_SHAPES:
            inputs = tokens(*shape)
            exact.run(inputs)
            exact.program(inputs).prepare(exact=True)
            sides = [Side("primlib", functools.partial(own.run, inputs)) for own in (shared, exact)]
            for side in sides * 2:
                side.start()
            shared_seconds, exact_seconds = best_times(sides, rounds)
            ratios.append(exact_seconds / shared_seconds)
    listed = ", ".join(f"{ratio:.2f}x at {batch}x{length}" for ratio, (batch, length) in zip(ratios, STEADY_SHAPES))
    yield f"kernels for all sizes over exact ones: {geometric_mean(ratios):.2f}x ({listed})"
