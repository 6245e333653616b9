"""A script that answers one request to an ONNX model, as `first_answer.py LIBRARY THREADS MODEL FOLDER`.

FOLDER/inputs has a .npy file for each input, and the first output goes to answer.npy. The start-up suite times the
whole process, so it imports nothing that a user's own script would not.
"""

import os
import sys

import numpy as np


def with_primlib(path: str, threads: int, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import primlib as pl
    from primlib.interop.onnx import load

    return next(iter(load(path, pl.Engine("opencl-cpu", threads=threads)).run(inputs).values()))


def with_onnxruntime(path: str, threads: int, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def main(library: str, threads: str, path: str, folder: str) -> None:
    inputs = {name.removesuffix(".npy"): np.load(f"{folder}/inputs/{name}") for name in os.listdir(f"{folder}/inputs")}
    answer = with_primlib if library == "primlib" else with_onnxruntime
    np.save(f"{folder}/answer.npy", answer(path, int(threads), inputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
