"""Whole models with their published weights, from host arrays to host arrays, in f32.

primlib, ONNX Runtime and OpenVINO read one ONNX file. PyTorch runs the model that it came from, frozen for inference.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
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
        count = 3 if f"{path}.conv3.weight" in weights else 2
        strides = [1, stride, 1] if count == 3 else [stride, 1]
        pairs = [_conv_norm(weights, f"{path}.conv{i}", f"{path}.bn{i}", s) for i, s in enumerate(strides, 1)]
        self.main = nn.Sequential(*[layer for pair in pairs for layer in (*pair, nn.ReLU(True))][:-1])
        side = f"{path}.downsample"
        self.side = nn.Sequential(
            *_conv_norm(weights, f"{side}.0", f"{side}.1", stride) if f"{side}.0.weight" in weights else []
        )

    def forward(self, x: Any) -> Any:
        return torch.relu(self.main(x) + self.side(x))


def _conv_norm(weights: Weights, conv_name: str, norm_name: str, stride: int) -> list[nn.Module]:
    outputs, inputs, size, _ = weights[f"{conv_name}.weight"].shape
    conv, norm = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    return [_filled(conv, weights, conv_name), _filled(norm, weights, norm_name)]


def _filled(layer: nn.Module, weights: Weights, name: str) -> nn.Module:
    layer.load_state_dict({own: weights[f"{name}.{own}"] for own in layer.state_dict()})
    return layer


def resnet_of(weights: Weights) -> nn.Module:
    places = sorted({(int(name[5]), int(name.split(".")[1])) for name in weights if name.startswith("layer")})
    blocks = [Block(weights, f"layer{stage}.{i}", 2 if stage > 1 and not i else 1) for stage, i in places]
    stem = *_conv_norm(weights, "conv1", "bn1", 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), _filled(nn.Linear(*weights["fc.weight"].shape[::-1]), weights, "fc")
    return nn.Sequential(*stem, *blocks, *head)


def resnet_file(name: str, module: nn.Module) -> Path:
    if not (path := FOLDER / f"{name}.onnx").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), path, opset_version=17, dynamo=False, **names)
    return path


def resnet(name: str, batch: int, engine: pl.Engine) -> Contest:
    from huggingface_hub import hf_hub_download

    module = resnet_of(load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))).eval()
    inputs = {"x": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}
    contest = _contest(resnet_file(name, module), module.to(memory_format=torch.channels_last), inputs, engine, 1e-3)
    ours, theirs = (np.argsort(-side.results()[0])[:, :5] for side in (contest.ours, contest.peers[0]))
    if not np.array_equal(ours, theirs):
        raise WrongResult(f"the top 5 of {name} are {ours}; ONNX Runtime's are {theirs}")
    return contest


def minilm(engine: pl.Engine) -> Contest:
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)

        def forward(self, ids: Any, mask: Any, types: Any) -> Any:
            return self.bert(input_ids=ids, attention_mask=mask, token_type_ids=types)[0]

    ids = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return _contest(path, Encoder().eval(), inputs, engine, 1e-4)


def _contest(path: Path, module: Any, inputs: dict[str, np.ndarray], engine: pl.Engine, error: float) -> Contest:
    """`error` is absolute."""
    import onnxruntime
    import openvino

    threads, options = torch.get_num_threads(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # it spins within a run, but not into ours
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    fixed = (core := openvino.Core()).read_model(path)
    fixed.reshape({name: array.shape for name, array in inputs.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(fixed, "CPU", settings).create_infer_request()
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        frozen = torch.jit.optimize_for_inference(torch.jit.trace(module.requires_grad_(False), tensors))
    model = load(path, engine)
    side = functools.partial(Side, tolerance=error / abs(session.run(None, inputs)[0]).max())
    peers = [
        side("ONNX Runtime", lambda: session.run(None, inputs)[0]),
        side("OpenVINO", lambda: request.infer(inputs, share_inputs=True)[0]),
        side("PyTorch", lambda: frozen(*tensors)),
    ]
    return Contest(side("primlib", lambda: next(iter(model.run(inputs).values()))), peers)


def _suite(name: str, title: str, target: float, **contests: Callable[[pl.Engine], Contest]) -> Suite:
    problems = [Problem(case, contest) for case, contest in contests.items()]
    return Suite(name, title, "ONNX Runtime, OpenVINO, PyTorch", lambda: problems, 120, target=target, floor=target)


SUITES = [
    *(
        _suite(
            f"{name}-model",
            f"{title} from ONNX, batch 1 and 8",
            target,
            **{f"batch{n}": functools.partial(resnet, name, n) for n in (1, 8)},
        )
        for name, title, target in [("resnet18", "ResNet-18", 1.5), ("resnet50", "ResNet-50", 1.15)]
    ),
    _suite("minilm-model", "all-MiniLM-L6-v2 from ONNX, 128 tokens", 1.0, batch1=minilm),
]
