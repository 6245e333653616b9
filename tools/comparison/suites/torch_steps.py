"""A training step that is written in PyTorch, with AdamW, on primlib and on PyTorch's own kernels.

Every side trains a copy of one model on one batch. There is no dropout, so that the losses can be compared. PyTorch
gets its fused optimizer, and for images the faster of NCHW and channels-last.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

import primlib as pl
import primlib.interop.torch
from examples.models import MODELS
from primlib import nn
from tools.comparison.sides import Side
from tools.comparison.suite import Contest, Problem, Suite
from tools.comparison.twin import twin

RATE = 1e-4
IMAGES = 16
TOKENS = 4, 128


class Task(NamedTuple):
    model: torch.nn.Module
    inputs: torch.Tensor
    labels: torch.Tensor


def resnet18() -> Task:
    model = twin(nn.Network(MODELS["resnet18"], (3, 224, 224), pl.Engine("cpu")))
    return Task(model, torch.rand(IMAGES, 3, 224, 224), torch.randint(1000, [IMAGES]))


class NextTokens(torch.nn.Module):
    """A language model that gives the logits of all positions as rows."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False).logits.flatten(0, 1)


def distilgpt2() -> Task:
    import transformers

    config = transformers.GPT2Config(n_layer=6, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    tokens, labels = torch.randint(config.vocab_size, (2, *TOKENS))
    return Task(NextTokens(transformers.GPT2LMHeadModel(config)).train(), tokens, labels.flatten())


def side(
    name: str,
    task: Task,
    compile: Callable[[Any], Any] | None = None,
    device: str = "cpu",
    is_channels_last: bool = False,
) -> Side:
    """The sides must agree on the first loss, and on the second, which depends on every gradient and on the update."""
    model = copy.deepcopy(task.model).to(device)
    inputs = task.inputs.to(device)
    labels = task.labels.to(device)
    if is_channels_last:
        model = model.to(memory_format=torch.channels_last)
        inputs = inputs.to(memory_format=torch.channels_last)
    compiles_update = compile is not None and name == "primlib"
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=not compiles_update)

    def loss_of_batch() -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(inputs), labels)

    forward = compile(loss_of_batch) if compile else loss_of_batch
    update = compile(optimizer.step) if compile and compiles_update else optimizer.step

    def step() -> float:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        update()
        return loss.item()

    detail = ", ".join(["compiled" if compile else "eager", "channels-last" if is_channels_last else device])
    return Side(name, step, output=lambda loss: [loss, step()], tolerance=1e-3, detail=detail)


def contest(make_task: Callable[[], Task], device: str, is_compiled: bool, engine: pl.Engine) -> Contest:
    """The device is "cpu" or "primlib". A compiled step meets Inductor as well as eager PyTorch."""
    torch.compiler.reset()
    torch.manual_seed(0)
    task = make_task()
    has_images = task.inputs.ndim == 4
    peers = [side("PyTorch", task)]
    if has_images:
        peers.append(side("PyTorch", task, is_channels_last=True))
    if is_compiled:
        peers.append(side("PyTorch", task, torch.compile, is_channels_last=has_images))
    if device == "primlib":
        device = str(primlib.interop.torch.register(engine))
    compile = partial(torch.compile, backend="primlib", options={"engine": engine}) if is_compiled else None
    return Contest(side("primlib", task, compile, device), peers)


def _suite(name: str, title: str, device: str, is_compiled: bool, position: int) -> Suite:
    problems = [Problem(task.__name__, partial(contest, task, device, is_compiled)) for task in (resnet18, distilgpt2)]
    return Suite(name, title, "PyTorch, Inductor" if is_compiled else "PyTorch", lambda: problems, position)


SUITES = [
    _suite("torch-compiled", "training steps under torch.compile, on CPU tensors", "cpu", True, position=112),
    _suite("torch-device-compiled", "training steps under torch.compile, on the device", "primlib", True, position=113),
    _suite("torch-device", "eager training steps on the device", "primlib", False, position=114),
]
