"""One side of the service benchmark: a new process that loads an embedding model and answers requests.

`python -m tools.comparison.server SIDE MODEL THREADS` reads a line of JSON for each request, and writes one in reply.
It imports no library but that of its own side, so that its start and its memory are that side's alone.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable

import numpy as np

from tools.comparison.memory import resident_bytes

Inputs = dict[str, np.ndarray]
Answer = Callable[[Inputs], np.ndarray]
SAMPLES = 64  # elements of each answer that the sides are compared on


def primlib_side(path: str, threads: int) -> Answer:
    import primlib as pl
    from primlib.interop.onnx import load

    model = load(path, pl.Engine("opencl-cpu", threads=threads))
    return lambda inputs: next(iter(model.run(inputs).values()))


def onnxruntime_side(path: str, threads: int) -> Answer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it spins within a run, but not into ours
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def openvino_side(path: str, threads: int) -> Answer:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True)[0]


SIDES = {"primlib": primlib_side, "ONNX Runtime": onnxruntime_side, "OpenVINO": openvino_side}


def tokens(batch: int, length: int) -> Inputs:
    """A batch of random sentences, each padded behind a random length."""
    random = np.random.default_rng([batch, length])
    ids = random.integers(1000, 30000, (batch, length))
    lengths = random.integers((length + 1) // 2, length + 1, (batch, 1))
    mask = (np.arange(length) < lengths).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main(side: str, path: str, threads: str) -> None:
    start = time.perf_counter()
    answer = SIDES[side](path, int(threads))
    print(json.dumps({"seconds": time.perf_counter() - start}), flush=True)
    for line in sys.stdin:
        inputs = tokens(*json.loads(line))
        start = time.perf_counter()
        embeddings = answer(inputs)
        seconds = time.perf_counter() - start
        sample = embeddings.ravel()[np.linspace(0, embeddings.size - 1, SAMPLES).astype(int)].tolist()
        del embeddings
        print(json.dumps({"seconds": seconds, "sample": sample, "resident": resident_bytes()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
