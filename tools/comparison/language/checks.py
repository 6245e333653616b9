"""How closely primlib follows ONNX Runtime on a language model, and how much memory it takes."""

from __future__ import annotations

import itertools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import primlib as pl
from tools.comparison.language import files, readers
from tools.comparison.language.readers import Reader
from tools.comparison.suite import WrongResult

PROMPT = 24  # tokens
GREEDY = 64
COMPARED = 128  # tokens whose logits are compared; the last few are read one at a time
ONE_BY_ONE = 16
MB = 1e6


def report(engine: pl.Engine) -> Iterator[str]:
    yield from greedy_tokens(engine)
    yield from quantized_logits(engine)
    yield from peak_memory()


def greedy_tokens(engine: pl.Engine) -> Iterator[str]:
    path = files.onnx_file("fp32")
    expected = list(itertools.islice(_greedy(readers.onnx_runtime_reader(_threads(engine), path)), GREEDY))
    makers = {
        "the ONNX file": lambda: readers.onnx_reader(engine, path),
        "the example": lambda: readers.example_reader(engine, files.NAME, "f32", "f32", "f32"),
    }
    for name, make in makers.items():
        found = list(itertools.islice(_greedy(make()), GREEDY))
        if found != expected:
            raise WrongResult(f"in f32, {name} gives the tokens {found}; ONNX Runtime gives {expected}")
        yield f"in f32, {name} gives ONNX Runtime's {GREEDY} greedy tokens, of which {len(set(found))} are distinct"


def _greedy(read: Reader) -> Iterator[int]:
    tokens, filled = files.text_tokens(PROMPT), 0
    while True:
        token = int(read(tokens, filled)[-1].argmax())
        yield token
        tokens, filled = [token], filled + len(tokens)


def quantized_logits(engine: pl.Engine) -> Iterator[str]:
    logits = {}
    for activations, level in ("f32", 1), ("s8", 4):
        path = files.changed_onnx_file(accuracy_level=level)
        logits["ONNX Runtime", activations] = _logits(readers.onnx_runtime_reader(_threads(engine), path))
        logits["primlib", activations] = _logits(readers.onnx_reader(engine, path))
    yield f"at 4 bits, the differences of {COMPARED} tokens' logits, by the type of the activations:"
    theirs, ours = ([(name, "f32"), (name, "s8")] for name in ("ONNX Runtime", "primlib"))
    for first, second in theirs, (theirs[0], ours[0]), (theirs[0], ours[1]), (theirs[1], ours[1]):
        difference = logits[first] - logits[second]
        sizes = f"root mean square {np.sqrt(np.mean(difference**2)):.2g}, largest {abs(difference).max():.2g}"
        yield f"  {' '.join(first)} and {' '.join(second)}: {sizes}"


def _logits(read: Reader) -> np.ndarray:
    tokens = files.text_tokens(COMPARED)
    cuts = [0, *range(COMPARED - ONE_BY_ONE, COMPARED + 1)]
    return np.concatenate([read(tokens[start:end], start) for start, end in itertools.pairwise(cuts)])


def _threads(engine: pl.Engine) -> int:
    return engine.backend.device.compute_units


def peak_memory() -> Iterator[str]:
    """A process of its own loads the 4-bit file and generates. Its third run counts, which compiles nothing."""
    path = files.onnx_file("int4")
    command = [sys.executable, "-m", "tools.comparison.language.footprint", path]
    runs = [subprocess.run(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, check=True) for _ in "123"]
    interpreter, cache, at_end, peak = map(int, runs[-1].stdout.split())
    file = sum(each.stat().st_size for each in (path, path.with_suffix(".onnx.data")))
    needed = file + cache + interpreter
    yield f"the file has {file / MB:.0f} MB, the cache {cache / MB:.0f} and the interpreter {interpreter / MB:.0f}"
    yield f"  peak memory: {peak / MB:.0f} MB, {peak / needed:.2f} times their sum; at the end: {at_end / MB:.0f} MB"
