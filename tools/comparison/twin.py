"""Rebuilding a network of `primlib.nn` from PyTorch's modules, with the same weights under the same names."""

from __future__ import annotations

from collections import OrderedDict

import torch

from primlib import nn


class Residual(torch.nn.Module):
    def __init__(self, body: torch.nn.Module, shortcut: torch.nn.Module) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x))


def twin(network: nn.Network) -> torch.nn.Module:
    module = _module(network.model)
    module.eval()(torch.zeros(2, *network.dims))  # lazy modules learn their sizes
    tensors = {name: torch.from_numpy(x.to_numpy()) for name, x in {**network.parameters, **network.buffers}.items()}
    module.load_state_dict(tensors)
    return module.train()


def _module(layer: nn.Layer | None) -> torch.nn.Module:
    match layer:
        case None:
            return torch.nn.Identity()
        case nn.Sequential():
            return torch.nn.Sequential(OrderedDict((name, _module(inner)) for name, inner in layer.layers))
        case nn.Residual():
            return Residual(_module(layer.body), _module(layer.shortcut))
        case nn.Conv():
            window = layer.kernel, layer.strides, layer.padding, layer.dilation
            return torch.nn.LazyConv2d(layer.channels, *window, layer.groups, layer.bias)
        case nn.Linear():
            return torch.nn.LazyLinear(layer.features, layer.bias)
        case nn.BatchNorm():
            return torch.nn.LazyBatchNorm2d(layer.epsilon, layer.momentum)
        case nn.AvgPool(kernel=None):
            return torch.nn.AdaptiveAvgPool2d(1)
        case nn.AvgPool() | nn.MaxPool():
            kind = torch.nn.MaxPool2d if layer.algorithm == "max" else torch.nn.AvgPool2d
            return kind(layer.kernel, layer.strides, layer.padding)
        case nn.LRN():
            return torch.nn.LocalResponseNorm(layer.local_size, layer.alpha, layer.beta, layer.k)
        case nn.ReLU(alpha=0):
            return torch.nn.ReLU(inplace=True)
        case nn.Flatten() | nn.GELU() | nn.Sigmoid() | nn.Tanh():
            return getattr(torch.nn, type(layer).__name__)()
    raise NotImplementedError(f"{layer} has no twin")
