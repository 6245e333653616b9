"""The ONNX files of vision models and of quantized models. Each is made once, by the tools that a user would run."""

from __future__ import annotations

import functools
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tools.comparison.mobilenet import mobilenet_v3
from tools.comparison.suites.models import FOLDER, minilm_file, pretrained_resnet, resnet_file

CALIBRATION_IMAGES = 4
# DETR's weights have timm's names for the backbone. These are the names of the same layers in transformers' ResNet.
_DETR_BACKBONE = {
    r"\.conv1\.(?<!\d\.conv1\.)": ".embedder.embedder.convolution.",
    r"\.bn1\.(?<!\d\.bn1\.)": ".embedder.embedder.normalization.",
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
    **{rf"\.conv{number + 1}\.": f".layer.{number}.convolution." for number in range(3)},
    **{rf"\.bn{number + 1}\.": f".layer.{number}.normalization." for number in range(3)},
    **{rf"\.layer{number + 1}\.": f".encoder.stages.{number}.layers." for number in range(4)},
}


def image(height: int = 224, width: int = 224, seed: int = 0) -> dict[str, np.ndarray]:
    return {"x": np.random.default_rng(seed).standard_normal((1, 3, height, width), np.float32)}


class FirstOutput(nn.Module):
    """A model of transformers, as a function from an image to its first result."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any) -> Any:
        return self.model(pixel_values=x)[0]


def dinov2() -> nn.Module:
    from transformers import AutoModel

    return FirstOutput(AutoModel.from_pretrained("facebook/dinov2-small"))


def detr() -> nn.Module:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file, save_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    weights = {}
    for name, tensor in load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors")).items():
        for old, new in _DETR_BACKBONE.items():
            name = re.sub(old, new, name)
        weights[name] = tensor
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91)
    with tempfile.TemporaryDirectory() as folder:
        save_file(weights, Path(folder, "model.safetensors"))
        model, report = DetrForObjectDetection.from_pretrained(folder, config=config, output_loading_info=True)
    assert not report["missing_keys"], report
    return FirstOutput(model)


def efficientnet() -> nn.Module:
    """EfficientNet-B0 with seeded random weights. Its norms take their statistics from one batch."""
    from transformers import EfficientNetConfig, EfficientNetForImageClassification

    torch.manual_seed(0)
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "image_size": 224}
    model = EfficientNetForImageClassification(EfficientNetConfig(**sizes, num_labels=1000)).eval()
    model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)  # its own has a window past the image, which OpenVINO refuses
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
            layer.train().momentum = 1.0
    with torch.no_grad():
        model(torch.randn(2, 3, 224, 224))
    return FirstOutput(model)


def convnext() -> nn.Module:
    """ConvNeXt-T with seeded random weights, whose blocks weigh enough to show in the result."""
    from transformers import ConvNextConfig, ConvNextForImageClassification

    torch.manual_seed(0)
    model = ConvNextForImageClassification(ConvNextConfig(layer_scale_init_value=0.5, num_labels=1000))
    for vector in (weights for weights in model.parameters() if weights.ndim == 1):
        vector.data += 0.1 * torch.randn_like(vector)  # a bias of zeros would be optimized away
    return FirstOutput(model)


def exported(name: str, build: Callable[[], nn.Module], inputs: dict[str, np.ndarray]) -> Path:
    """Return the file of the model that `build` makes, for images of the size of `inputs`."""
    path = FOLDER / f"{name}-{'x'.join(map(str, inputs['x'].shape[2:]))}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        example = (torch.from_numpy(inputs["x"]),)
        with torch.no_grad():
            torch.onnx.export(build().eval(), example, path, opset_version=17, dynamo=False, input_names=["x"])
    return path


def resnet50() -> Path:
    return resnet_file("resnet50", pretrained_resnet("resnet50"))


def quantized_resnet50() -> Path:
    """ResNet-50 in the QDQ form. Its activations are unsigned, with which ONNX Runtime is ten times faster on x86."""
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        images = (image(seed=seed) for seed in range(1, 1 + CALIBRATION_IMAGES))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.images, None)

    path = FOLDER / "resnet50-qdq.onnx"
    if not path.exists():
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(resnet50(), path, Images(), quantization.QuantFormat.QDQ, **options)
    return path


def quantized_minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def minilm_in_f16() -> Path:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path = FOLDER / "minilm-f16.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        onnx.save(convert_float_to_float16(onnx.load(minilm_file()), keep_io_types=True), path)
    return path


# Each vision model's file, and its inputs.
VISION = {
    name: (functools.partial(exported, name, build, inputs), inputs)
    for name, build, inputs in [
        ("dinov2-small", dinov2, image()),
        ("detr", detr, image(480, 640)),
        ("mobilenetv3", mobilenet_v3, image()),
        ("efficientnet-b0", efficientnet, image()),
        ("convnext-tiny", convnext, image()),
    ]
}
