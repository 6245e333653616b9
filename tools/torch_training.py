"""Eager training on the PyTorch device, against the same script on the CPU. Each run has a process of its own."""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

import primlib.interop.torch
from tools.comparison.suites.torch_steps import RATE, Task, distilgpt2, resnet18

STEPS = 20
TOLERANCE = 1e-3  # of a loss, unless PyTorch's own runs differ by more
LONG_RUN = 1000  # steps
CALLS = 200  # of an operator, in one timing


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(images).logits


def vit() -> Task:
    """ViT-Tiny, with patches of 16 pixels."""
    import transformers

    config = transformers.ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, num_labels=1000)
    model = Logits(transformers.ViTForImageClassification(config))
    return Task(model, torch.rand(8, 3, 224, 224), torch.randint(1000, [8]))


def small() -> Task:
    layers = torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Dropout(0.1), torch.nn.Linear(256, 10)
    return Task(torch.nn.Sequential(*layers), torch.rand(32, 64), torch.randint(10, [32]))


MODELS = {task.__name__: task for task in (resnet18, vit, distilgpt2)}


class Run(NamedTuple):
    losses: np.ndarray
    peak_mib: int  # the process's resident memory
    fallbacks: dict[str, int]


def _resident_peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def _losses(make_task: Callable[[], Task], device: Any) -> Iterator[torch.Tensor]:
    torch.manual_seed(0)
    model, inputs, labels = (part.to(device) for part in make_task())
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    while True:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        yield loss


def _train(name: str, threads: int | None) -> Run:
    """Train on so many of PyTorch's threads, or with None on the device."""
    torch.set_num_threads(threads or 1)
    steps = _losses(MODELS[name], "cpu" if threads else primlib.interop.torch.register())
    losses = np.array([next(steps).item() for _ in range(STEPS)])
    return Run(losses, _resident_peak_mib(), {} if threads else torch.primlib.host_fallbacks())


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def follows_the_cpu(name: str) -> bool:
    ours, theirs = _apart(_train, name, None), _apart(_train, name, 1)
    difference = abs(ours.losses - theirs.losses).max()
    print(f"{name}: the loss goes from {ours.losses[0]:.4f} to {ours.losses[-1]:.4f}")
    print(f"  it stays within {difference:.1e} of the CPU's; through the host: {ours.fallbacks}")
    print(f"  peak memory: {ours.peak_mib} MiB against {theirs.peak_mib}", flush=True)
    allowed = TOLERANCE
    if difference > allowed:
        allowed = abs(_apart(_train, name, 2).losses - theirs.losses).max()
        print(f"  PyTorch's losses on one thread and on two differ by {allowed:.1e}", flush=True)
    return difference <= allowed and not ours.fallbacks


def show_long_run() -> None:
    steps = _losses(small, primlib.interop.torch.register())
    for step in range(1, LONG_RUN + 1):
        loss = next(steps)
        if step in (LONG_RUN // 10, LONG_RUN // 2, LONG_RUN):
            held = f"{torch.primlib.memory_allocated()} bytes in tensors, {torch.primlib.memory_reserved()} reserved"
            print(f"step {step}: loss {loss.item():.4f}, {held}, {_resident_peak_mib()} MiB resident", flush=True)


def show_overheads() -> None:
    """The processor time of the calling thread, which includes the driver's share of a launch."""
    x = torch.rand(16, 16, device=primlib.interop.torch.register())
    row = x[0].clone()
    operators = {
        "x.t()": x.t,
        "x.mul_(0.5)": lambda: x.mul_(0.5),
        "x + x": lambda: x + x,
        "x.sum(0)": lambda: x.sum(0),
        "addmm": lambda: torch.addmm(row, x, x),
        "layer_norm": lambda: torch.layer_norm(x, [16], row, row),
    }
    for name, operator in operators.items():
        times = []
        for _ in range(9):
            start = time.thread_time()
            for _ in range(CALLS):
                operator()
            times.append((time.thread_time() - start) / CALLS)
            torch.primlib.synchronize()
        print(f"{name}: {np.median(times) * 1e6:.0f} µs", flush=True)


def main() -> int:
    others = {"long-run": show_long_run, "overheads": show_overheads}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=[*MODELS, *others])
    failed = False
    for check in parser.parse_args().checks:
        if check in others:
            others[check]()
        elif not follows_the_cpu(check):
            failed = True
    return int(failed)
