"""Training against eager PyTorch with its fused optimizers, in the faster of NCHW and channels-last.

Each side starts from the same weights, and takes batches of NCHW images from host arrays in the same order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import primlib as pl
from examples.models import MODELS
from primlib import nn
from tools.comparison.sides import Side
from tools.comparison.suite import Contest, Problem, Suite
from tools.comparison.twin import twin

IMAGES = 60_000  # in an epoch of LeNet-5
LENET_BATCH = 64
RESNET_BATCH = 16
CHECKED_STEPS = 10  # only this many losses are compared, since rounding sends longer runs apart
FORMATS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def _data(count: int, dims: tuple[int, ...], classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((count, *dims), np.float32), rng.integers(0, classes, count)


def _torch_steps(network: nn.Network, optimizer: Callable[..., Any], **options: float) -> Iterator[tuple[str, Any]]:
    """Yield the name of each memory format, with a function that trains on a batch and returns its loss."""
    for name, memory_format in FORMATS.items():
        module = twin(network).to(memory_format=memory_format)
        fused = optimizer(module.parameters(), fused=True, **options)

        def step(x: Any, y: Any, module: Any = module, fused: Any = fused, layout: Any = memory_format) -> float:
            fused.zero_grad()
            loss = torch.nn.functional.cross_entropy(module(x.to(memory_format=layout)), y)
            loss.backward()
            fused.step()
            return loss.item()

        yield name, step


def lenet_epoch(engine: pl.Engine) -> Contest:
    network = nn.Network(MODELS["lenet5"], (1, 32, 32), engine)
    trainer = nn.Trainer(network, nn.CrossEntropy(), nn.Adam(1e-3))
    x, y = _data(IMAGES, network.dims, 10)

    def ours() -> list[float]:
        losses: list[float] = []
        trainer.epoch(x, y, LENET_BATCH, losses.append)
        return losses[:CHECKED_STEPS]

    def theirs(step: Callable[[Any, Any], float]) -> Callable[[], list[float]]:
        epochs = itertools.count()
        images = torch.from_numpy(x)
        labels = torch.from_numpy(y)

        def epoch() -> list[float]:
            order = torch.from_numpy(np.random.default_rng([network.seed, next(epochs)]).permutation(IMAGES))
            return [step(images[chosen], labels[chosen]) for chosen in order.split(LENET_BATCH)][:CHECKED_STEPS]

        return epoch

    steps = _torch_steps(network, torch.optim.Adam, lr=1e-3)
    peers = [Side("PyTorch", theirs(step), tolerance=1e-3, detail=name) for name, step in steps]
    return Contest(Side("primlib", ours, tolerance=1e-3), peers)


def resnet_step(engine: pl.Engine) -> Contest:
    """The sides must agree on the first loss, and on the second, which depends on every gradient."""
    network = nn.Network(MODELS["resnet18"], (3, 224, 224), engine)
    trainer = nn.Trainer(network, nn.CrossEntropy(), nn.SGD(0.01, 0.9, weight_decay=1e-4))
    x, y = _data(RESNET_BATCH, network.dims, 1000)

    def side(name: str, step: Callable[[], float], detail: str = "") -> Side:
        return Side(name, step, output=lambda loss: [loss, step()], tolerance=1e-3, detail=detail)

    steps = _torch_steps(network, torch.optim.SGD, lr=0.01, momentum=0.9, weight_decay=1e-4)
    peers = [side("PyTorch", partial(step, torch.from_numpy(x), torch.from_numpy(y)), name) for name, step in steps]
    return Contest(side("primlib", partial(trainer.step, x, y)), peers)


def _suite(name: str, title: str, contest: Callable[[pl.Engine], Contest], position: int) -> Suite:
    return Suite(name, title, "PyTorch", lambda: [Problem(name, contest)], position)


SUITES = [
    _suite("lenet-epoch", f"LeNet-5, an epoch in batches of {LENET_BATCH}", lenet_epoch, position=110),
    _suite("resnet18-step", f"ResNet-18, a training step of {RESNET_BATCH}", resnet_step, position=111),
]
