"""Quantized models and vision models, from host arrays to host arrays. All three sides read one ONNX file."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import primlib as pl
from primlib.interop.onnx import load
from tools.comparison import published
from tools.comparison.sides import Side
from tools.comparison.suite import Contest, Problem, Suite, WrongResult
from tools.comparison.suites.models import minilm_file, minilm_inputs, onnxruntime_session, openvino_request

Inputs = dict[str, np.ndarray]
# These are shares of the largest result. In a quantized model, one level that is rounded the other way moves the next
# layer's, so no two libraries agree more closely. Each is then about as far from the model in floats.
FLOAT_ERROR, F16_ERROR, QUANTIZED_ERROR = 2e-5, 1e-2, 0.1
MOST_NOISE = 1.2  # primlib's distance from the model in floats, over ONNX Runtime's


def contest(file: Callable[[], Path], inputs: Inputs, error: float, engine: pl.Engine) -> Contest:
    path = file()
    session = onnxruntime_session(path)
    request = openvino_request(path, inputs)
    model = load(path, engine)
    model.run(inputs)
    model.program(inputs).prepare()  # from empty caches, the first run was on stand-ins
    side = partial(Side, tolerance=error)
    peers = [
        side("ONNX Runtime", lambda: session.run(None, inputs)[0]),
        side("OpenVINO", lambda: request.infer(inputs, share_inputs=True)[0]),
    ]
    return Contest(side("primlib", lambda: next(iter(model.run(inputs).values()))), peers)


def quantized(file: Callable[[], Path], floats: Callable[[], Path], inputs: Inputs, engine: pl.Engine) -> Contest:
    """Pose a quantized model, and check it against the model in `floats` that it was made from."""
    posed = contest(file, inputs, QUANTIZED_ERROR, engine)
    exact = onnxruntime_session(floats()).run(None, inputs)[0]
    ours, theirs = (np.linalg.norm(side.results()[0] - exact) for side in posed.sides[:2])
    if ours > MOST_NOISE * theirs:
        raise WrongResult(f"{file().name} is {ours:.3g} from the floats; in ONNX Runtime it is {theirs:.3g}")
    return posed


def _quantized_problems() -> list[Problem]:
    minilm = partial(quantized, published.quantized_minilm, minilm_file, minilm_inputs())
    resnet = partial(quantized, published.quantized_resnet50, published.resnet50, published.image())
    return [Problem("minilm-dynamic", minilm), Problem("resnet50-qdq", resnet)]


def _vision_problems() -> list[Problem]:
    return [Problem(name, partial(contest, *model, FLOAT_ERROR)) for name, model in published.VISION.items()]


def _f16_problems() -> list[Problem]:
    return [Problem("minilm", partial(contest, published.minilm_in_f16, minilm_inputs(), F16_ERROR))]


PEERS = "ONNX Runtime, OpenVINO"
SUITES = [
    Suite("quantized-models", "quantized MiniLM and ResNet-50 from ONNX", PEERS, _quantized_problems, position=121),
    Suite("vision-models", "five vision models from ONNX", PEERS, _vision_problems, position=122),
    Suite("f16-model", "MiniLM in f16 from ONNX", PEERS, _f16_problems, position=123),
]
