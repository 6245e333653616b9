"""The model in each library. A *reader* takes the tokens that follow `filled` earlier ones, and returns logits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import primlib as pl
from primlib.interop.onnx import load

CAPACITY = 2048
MASK_STEP = 64  # tokens; an exported model's mask is padded to a multiple of this
Reader = Callable[[Sequence[int], int], np.ndarray]


def example_reader(engine: pl.Engine, name: str, *types: str) -> Reader:
    from examples.generate import Checkpoint, LanguageModel

    model = LanguageModel(Checkpoint(name), engine, CAPACITY, *types)

    def read(tokens: Sequence[int], filled: int) -> np.ndarray:
        model.filled = filled
        return model.read(tokens)["logits"][None]

    return read


def onnx_reader(engine: pl.Engine, path: Path) -> Reader:
    model = load(path, engine, dims={"batch_size": 1, "total_sequence_length": CAPACITY}, cache=CAPACITY)
    positions = np.arange(CAPACITY)[None]

    def read(tokens: Sequence[int], filled: int) -> np.ndarray:
        mask = (positions < filled + len(tokens)).astype(np.int64)
        return model.run({"input_ids": np.array([tokens]), "attention_mask": mask})["logits"][0]

    return read


def onnx_runtime_reader(threads: int, path: Path) -> Reader:
    """Each past input and its present output share a buffer, as they do under onnxruntime-genai."""
    import onnxruntime

    session = _session(threads, path)
    binding = session.io_binding()
    binding.bind_output("logits")
    caches = {}
    for past in (port for port in session.get_inputs() if port.name.startswith("past_key_values")):
        caches[past.name] = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((1, past.shape[1], CAPACITY, 64), "f4"))
        binding.bind_ortvalue_input(past.name, caches[past.name])
        binding.bind_ortvalue_output(past.name.replace("past_key_values", "present"), caches[past.name])

    def read(tokens: Sequence[int], filled: int, keep_alive: object = caches) -> np.ndarray:
        ids, mask = np.array([tokens]), np.ones((1, filled + len(tokens)), np.int64)
        binding.bind_cpu_input("input_ids", ids)
        binding.bind_cpu_input("attention_mask", mask)
        binding.bind_output("logits")
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()[0].copy()

    return read


def _exported_inputs(tokens: Sequence[int], filled: int, step: int) -> dict[str, np.ndarray]:
    total = filled + len(tokens)
    mask = np.arange(total + -total % step)[None] < total
    positions = np.arange(filled, total)[None]
    return {"input_ids": np.array([tokens]), "attention_mask": mask.astype(np.int64), "position_ids": positions}


def exported_reader(engine: pl.Engine, path: Path) -> Reader:
    model = load(path, engine, dims={"batch_size": 1}, cache=CAPACITY)
    return lambda tokens, filled: model.run(_exported_inputs(tokens, filled, MASK_STEP))["logits"][0]


def onnx_runtime_exported_reader(threads: int, path: Path) -> Reader:
    """The presents of such a file cannot share the buffers of its pasts, so each run hands them to the next."""
    session = _session(threads, path)
    ports = [port for port in session.get_inputs() if port.name.startswith("past_key_values")]
    caches = {0: [np.zeros((1, port.shape[1], 0, port.shape[3]), "f4") for port in ports]}  # by their lengths

    def read(tokens: Sequence[int], filled: int) -> np.ndarray:
        pasts = {port.name: past for port, past in zip(ports, caches[filled])}
        logits, *caches[filled + len(tokens)] = session.run(None, _exported_inputs(tokens, filled, 1) | pasts)
        for length in caches.keys() - {0, filled, filled + len(tokens)}:
            del caches[length]
        return logits[0]

    return read


def _session(threads: int, path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it spins within a run, but not into ours
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def llama_cpp_reader(threads: int, path: Path, flash_attention: bool) -> Reader:
    import llama_cpp

    options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash_attention, "verbose": False}
    model = llama_cpp.Llama(str(path), n_ctx=CAPACITY, **options)

    def read(tokens: Sequence[int], filled: int) -> np.ndarray:
        model.n_tokens = filled
        model.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (1, model.n_vocab())).copy()

    return read
