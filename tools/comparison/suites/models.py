"""Whole models with their published weights, from host arrays to host arrays, in f32.

primlib, ONNX Runtime and OpenVINO read one ONNX file. PyTorch runs the model that it came from, frozen for inference.
"""

from __future__ import annotations

import functools
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from safetensors.torch import load_file
from torch import nn

import primlib as pl
from primlib.interop.onnx import load
from tools.comparison.sides import Side
from tools.comparison.suite import Contest, Problem, Suite, WrongResult

FOLDER = platformdirs.user_cache_path("primlib-models")
TOKENS = 128
Weights = dict[str, Any]


class Block(nn.Module):
    """A residual block, with the layers that its weights call for. Its first 3x3 convolution has the stride."""

    def __init__(self, weights: Weights, path: str, stride: int) -> None:
        super().__init__()
        is_bottleneck = f"{path}.conv3.weight" in weights
        strides = [1, stride, 1] if is_bottleneck else [stride, 1]
        layers: list[nn.Module] = []
        for number, conv_stride in enumerate(strides, 1):
            if layers:
                layers.append(nn.ReLU(True))
            layers += _conv_norm(weights, f"{path}.conv{number}", f"{path}.bn{number}", conv_stride)
        self.main = nn.Sequential(*layers)
        self.side = nn.Sequential()
        if f"{path}.downsample.0.weight" in weights:
            self.side.extend(_conv_norm(weights, f"{path}.downsample.0", f"{path}.downsample.1", stride))

    def forward(self, x: Any) -> Any:
        return torch.relu(self.main(x) + self.side(x))


def _conv_norm(weights: Weights, conv_name: str, norm_name: str, stride: int) -> list[nn.Module]:
    outputs, inputs, size, _ = weights[f"{conv_name}.weight"].shape
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    norm = nn.BatchNorm2d(outputs)
    return [_filled(conv, weights, conv_name), _filled(norm, weights, norm_name)]


def _filled(layer: nn.Module, weights: Weights, name: str) -> nn.Module:
    layer.load_state_dict({own: weights[f"{name}.{own}"] for own in layer.state_dict()})
    return layer


def resnet_of(weights: Weights) -> nn.Module:
    """Build the ResNet that the weights belong to. Their names look like `layer2.0.conv1.weight`."""
    matches = filter(None, (re.match(r"layer(\d)\.(\d+)", name) for name in weights))
    blocks = []
    for stage, index in sorted({(int(match[1]), int(match[2])) for match in matches}):
        halves_the_image = stage > 1 and index == 0
        blocks.append(Block(weights, f"layer{stage}.{index}", 2 if halves_the_image else 1))
    stem = *_conv_norm(weights, "conv1", "bn1", 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    classes, features = weights["fc.weight"].shape
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), _filled(nn.Linear(features, classes), weights, "fc")
    return nn.Sequential(*stem, *blocks, *head)


def resnet_file(name: str, module: nn.Module) -> Path:
    """Return the model's ONNX file, which is exported once."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), path, opset_version=17, dynamo=False, **names)
    return path


def pretrained_resnet(name: str) -> nn.Module:
    from huggingface_hub import hf_hub_download

    return resnet_of(load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))).eval()


def resnet(name: str, batch: int, engine: pl.Engine) -> Contest:
    module = pretrained_resnet(name)
    inputs = {"x": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}
    contest = _contest(resnet_file(name, module), module.to(memory_format=torch.channels_last), inputs, engine, 1e-3)
    ours, theirs = (np.argsort(-side.results()[0])[:, :5] for side in (contest.ours, contest.peers[0]))
    if not np.array_equal(ours, theirs):
        raise WrongResult(f"the top 5 of {name} are {ours}; ONNX Runtime's are {theirs}")
    return contest


def minilm_file() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_inputs() -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def minilm(engine: pl.Engine) -> Contest:
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)

        def forward(self, ids: Any, mask: Any, types: Any) -> Any:
            return self.bert(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]

    return _contest(minilm_file(), Encoder().eval(), minilm_inputs(), engine, 1e-4)


def _contest(path: Path, module: Any, inputs: dict[str, np.ndarray], engine: pl.Engine, error: float) -> Contest:
    """Pose the model in the ONNX file `path`, which came from `module`. Each output may be off by `error`."""
    session = onnxruntime_session(path)
    request = openvino_request(path, inputs)
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        frozen = torch.jit.optimize_for_inference(torch.jit.trace(module.requires_grad_(False), tensors))
    model = load(path, engine)
    model.run(inputs)
    model.program(inputs).prepare()  # from empty caches, the first run was on stand-ins
    side = functools.partial(Side, tolerance=error / abs(session.run(None, inputs)[0]).max())
    peers = [
        side("ONNX Runtime", lambda: session.run(None, inputs)[0]),
        side("OpenVINO", lambda: request.infer(inputs, share_inputs=True)[0]),
        side("PyTorch", lambda: frozen(*tensors)),
    ]
    return Contest(side("primlib", lambda: next(iter(model.run(inputs).values()))), peers)


def onnxruntime_session(path: Path, entries: dict[str, str] | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it spins within a run, but not into ours
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def openvino_request(path: Path, inputs: dict[str, np.ndarray]) -> Any:
    """Compile the model for exactly the shapes of these inputs."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in inputs.items()})
    threads = torch.get_num_threads()
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    return core.compile_model(model, "CPU", settings).create_infer_request()


def _suite(name: str, title: str, problems: list[Problem]) -> Suite:
    return Suite(name, title, "ONNX Runtime, OpenVINO, PyTorch", lambda: problems, position=120)


def _resnet_suite(name: str, title: str) -> Suite:
    problems = [Problem(f"batch{batch}", functools.partial(resnet, name, batch)) for batch in (1, 8)]
    return _suite(f"{name}-model", f"{title} from ONNX, batch 1 and 8", problems)


SUITES = [
    _resnet_suite("resnet18", "ResNet-18"),
    _resnet_suite("resnet50", "ResNet-50"),
    _suite("minilm-model", "all-MiniLM-L6-v2 from ONNX, 128 tokens", [Problem("batch1", minilm)]),
]
