"""MobileNetV3-Large, after table 1 of "Searching for MobileNetV3" (Howard et al., 2019), with seeded random weights."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import nn


class BlockShape(NamedTuple):
    kernel: int
    expanded: int  # channels
    outputs: int
    squeezed: int  # channels of its squeeze-and-excite, or 0 for none
    activation: type[nn.Module]
    stride: int


BLOCKS = [
    BlockShape(3, 16, 16, 0, nn.ReLU, 1),
    BlockShape(3, 64, 24, 0, nn.ReLU, 2),
    BlockShape(3, 72, 24, 0, nn.ReLU, 1),
    BlockShape(5, 72, 40, 24, nn.ReLU, 2),
    BlockShape(5, 120, 40, 32, nn.ReLU, 1),
    BlockShape(5, 120, 40, 32, nn.ReLU, 1),
    BlockShape(3, 240, 80, 0, nn.Hardswish, 2),
    BlockShape(3, 200, 80, 0, nn.Hardswish, 1),
    BlockShape(3, 184, 80, 0, nn.Hardswish, 1),
    BlockShape(3, 184, 80, 0, nn.Hardswish, 1),
    BlockShape(3, 480, 112, 120, nn.Hardswish, 1),
    BlockShape(3, 672, 112, 168, nn.Hardswish, 1),
    BlockShape(5, 672, 160, 168, nn.Hardswish, 2),
    BlockShape(5, 960, 160, 240, nn.Hardswish, 1),
    BlockShape(5, 960, 160, 240, nn.Hardswish, 1),
]


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        layers = _conv(channels, squeezed), nn.ReLU(), _conv(squeezed, channels), nn.Hardsigmoid()
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers)

    def forward(self, x: Any) -> Any:
        return x * self.gate(x)


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, shape: BlockShape) -> None:
        super().__init__()
        expanded = shape.expanded
        self.main = nn.Sequential()
        if expanded != inputs:
            self.main.extend([_conv(inputs, expanded), shape.activation()])
        self.main.extend([_conv(expanded, expanded, shape.kernel, shape.stride, expanded), shape.activation()])
        if shape.squeezed:
            self.main.append(SqueezeExcite(expanded, shape.squeezed))
        self.main.append(_conv(expanded, shape.outputs))
        self.adds_input = shape.stride == 1 and inputs == shape.outputs

    def forward(self, x: Any) -> Any:
        return self.main(x) + x if self.adds_input else self.main(x)


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    """A convolution whose bias stands for the batch normalization that an export folds into it."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)
    nn.init.kaiming_normal_(conv.weight)  # so that the signal reaches the last layer
    return conv


def mobilenet_v3() -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(_conv(3, 16, 3, 2), nn.Hardswish())
    channels = 16
    for shape in BLOCKS:
        network.append(InvertedResidual(channels, shape))
        channels = shape.outputs
    network.extend([_conv(channels, 960), nn.Hardswish(), nn.AdaptiveAvgPool2d(1)])
    network.extend([_conv(960, 1280), nn.Hardswish(), nn.Flatten(), nn.Linear(1280, 1000)])
    return network.eval()
