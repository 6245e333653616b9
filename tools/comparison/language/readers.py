"""The model in each library. A *reader* takes the tokens that follow `filled` earlier ones, and returns logits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import primlib as pl
from primlib.interop.onnx import load

CAPACITY = 2048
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

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it spins within a run, but not into ours
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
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


def llama_cpp_reader(threads: int, path: Path, flash_attention: bool) -> Reader:
    import llama_cpp

    options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": flash_attention, "verbose": False}
    model = llama_cpp.Llama(str(path), n_ctx=CAPACITY, **options)

    def read(tokens: Sequence[int], filled: int) -> np.ndarray:
        model.n_tokens = filled
        model.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), (1, model.n_vocab())).copy()

    return read
