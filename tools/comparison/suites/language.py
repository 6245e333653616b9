"""SmolLM2-135M-Instruct at 4 bits with 8-bit activations, from token numbers to the last token's logits on the host.

primlib runs once as examples/generate.py builds it, with a cache of f16 as llama.cpp has, and once from ONNX Runtime's
own file, whose scales and cache are f32. Each library rounds the same published weights in groups of 32.
"""

from __future__ import annotations

import functools

import primlib as pl
from tools.comparison.language import files, readers
from tools.comparison.language.readers import Reader
from tools.comparison.sides import Side
from tools.comparison.suite import Contest, Problem, Suite

TOLERANCE = 0.1  # of the largest logit; 8-bit activations alone move the logits by about a third of that


@functools.cache
def _peers(threads: int) -> dict[str, Reader]:
    return {
        "ONNX Runtime": readers.onnx_runtime_reader(threads, files.changed_onnx_file(last_only=True)),
        "llama.cpp": readers.llama_cpp_reader(threads, files.gguf_file(), flash_attention=False),
        "llama.cpp with flash attention": readers.llama_cpp_reader(threads, files.gguf_file(), flash_attention=True),
    }


@functools.cache
def _ours(engine: pl.Engine, source: str) -> Reader:
    if source == "example":
        return readers.example_reader(engine, files.NAME)
    return readers.onnx_reader(engine, files.changed_onnx_file(last_only=True))


def contest(source: str, filled: int, new: int, engine: pl.Engine) -> Contest:
    tokens = files.text_tokens(filled + new)
    sides = []
    for name, read in {"primlib": _ours(engine, source), **_peers(engine.backend.device.compute_units)}.items():
        if filled:
            read(tokens[:filled], 0)
        sides.append(Side(name, functools.partial(read, tokens[filled:], filled), tolerance=TOLERANCE))
    return Contest(sides[0], sides[1:])


def exported_contest(precision: str, filled: int, engine: pl.Engine) -> Contest:
    """One token of the file from `torch.onnx.export`, whose activations are f32."""
    path, tokens = files.exported_file(precision), files.text_tokens(filled + 1)
    theirs = readers.onnx_runtime_exported_reader(engine.backend.device.compute_units, path)
    sides = []
    for name, read in {"primlib": readers.exported_reader(engine, path), "ONNX Runtime": theirs}.items():
        read(tokens[:filled], 0)
        sides.append(Side(name, functools.partial(read, tokens[filled:], filled)))
    return Contest(sides[0], sides[1:])


def _exported_problems() -> list[Problem]:
    return [Problem(f"{each}-after128", functools.partial(exported_contest, each, 128)) for each in ("fp32", "int4")]


def _problems(lengths: dict[str, tuple[int, int]]) -> list[Problem]:
    sources = "example", "onnx"
    return [
        Problem(f"{source}-{name}", functools.partial(contest, source, *counts))
        for source in sources
        for name, counts in lengths.items()
    ]


PEERS = "llama.cpp, ONNX Runtime"
DECODING = {"after128": (128, 1), "after1024": (1024, 1)}
SUITES = [
    Suite("decode", "SmolLM2-135M at 4 bits, one token", PEERS, lambda: _problems(DECODING), 125),
    Suite("prompt", "SmolLM2-135M at 4 bits, 512 tokens", PEERS, lambda: _problems({"512": (0, 512)}), 126),
    Suite("decode-exported", "SmolLM2-135M as PyTorch exports it, one token", "ONNX Runtime", _exported_problems, 127),
]
