"""How closely primlib follows ONNX Runtime on a language model, and how much memory it takes."""

from __future__ import annotations

import itertools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import primlib as pl
from tools.comparison.language import families, files, readers
from tools.comparison.language.readers import Reader
from tools.comparison.suite import WrongResult

PROMPT = 24  # tokens
GREEDY = 64
PASSAGES = 24
COMPARED = 128  # tokens of a passage, whose logits are compared
ONE_BY_ONE = 16  # the last of those
STEPWISE = "ONNX Runtime in 8 bits, token by token"
PAIRS = [  # of readers, by the precision of their activations; the first is the yardstick for the others
    ("ONNX Runtime in f32", "ONNX Runtime in 8 bits"),
    ("ONNX Runtime in f32", "primlib in f32"),
    ("ONNX Runtime in f32", "primlib in 8 bits"),
    ("ONNX Runtime in 8 bits", "primlib in 8 bits"),
    ("ONNX Runtime in 8 bits", STEPWISE),
]
MB = 1e6


def report(engine: pl.Engine) -> Iterator[str]:
    yield from families.report(engine)
    yield from greedy_tokens(engine)
    yield from exported_files(engine)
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


def exported_files(engine: pl.Engine) -> Iterator[str]:
    for precision in "fp32", "int4":
        path = files.exported_file(precision)
        both = readers.onnx_runtime_exported_reader(_threads(engine), path), readers.exported_reader(engine, path)
        expected, found = (list(itertools.islice(_greedy(read), GREEDY)) for read in both)
        if found != expected:
            raise WrongResult(f"the export in {precision} gives the tokens {found}; ONNX Runtime gives {expected}")
        theirs, ours = (_logits(read, files.text_tokens(COMPARED), ONE_BY_ONE) for read in both)
        largest = f"logits that differ by at most {abs(ours - theirs).max():.2g}"
        yield f"PyTorch's export in {precision} gives ONNX Runtime's {GREEDY} greedy tokens, and {largest}"


def quantized_logits(engine: pl.Engine) -> Iterator[str]:
    """The differences of one passage scatter by several percent, so the figures are over many."""
    read = {}
    for activations, level in ("f32", 1), ("8 bits", 4):
        path = files.changed_onnx_file(accuracy_level=level)
        read[f"ONNX Runtime in {activations}"] = readers.onnx_runtime_reader(_threads(engine), path)
        read[f"primlib in {activations}"] = readers.onnx_reader(engine, path)
    squares: dict[tuple[str, str], list[float]] = {pair: [] for pair in PAIRS}
    for tokens in files.passages(PASSAGES, COMPARED):
        logits = {name: _logits(reader, tokens, ONE_BY_ONE) for name, reader in read.items()}
        logits[STEPWISE] = _logits(read["ONNX Runtime in 8 bits"], tokens, COMPARED - 1)
        for first, second in PAIRS:
            squares[first, second].append(np.mean((logits[first] - logits[second]) ** 2))
    yield f"at 4 bits, the root mean square difference of the logits of {PASSAGES} passages of {COMPARED} tokens:"
    for pair, each in squares.items():
        mean = np.sqrt(np.mean(each))
        error = np.std(np.sqrt(each) - np.sqrt(squares[PAIRS[0]]), ddof=1) / np.sqrt(PASSAGES)
        spread = f"passages from {np.sqrt(min(each)):.2g} to {np.sqrt(max(each)):.2g}"
        yield f"  {' and '.join(pair)}: {mean:.3g}; {spread}; standard error against the first line {error:.1g}"


def _logits(read: Reader, tokens: list[int], one_by_one: int) -> np.ndarray:
    """The logits of each token. The last `one_by_one` are read one at a time."""
    cuts = [0, *range(len(tokens) - one_by_one, len(tokens) + 1)]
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
