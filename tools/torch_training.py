"""Training on primlib, eager and compiled, against the same script on the CPU. Each run has a process of its own."""

from __future__ import annotations

import argparse
import gc
import itertools
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from primlib.interop.torch import HostFallback, LeftToPyTorch, register
from tools.comparison.memory import peak_resident_bytes, resident_bytes
from tools.comparison.suites.torch_steps import RATE, Task, distilgpt2, resnet18

STEPS = 20
TOLERANCE = 1e-3  # of a loss, unless PyTorch's own runs differ by more
MEMORY_RATIO = 1.3  # the most that our peak may be of PyTorch's
LONG_RUN = 1000  # steps
SETTLED = 200  # steps, by which Adam's changing factors have filled the device's cache of numbers
RESIDENT_DRIFT = 8  # MiB that the allocators of Python and the driver may add in a long run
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


class Way(NamedTuple):
    """How a model is trained."""

    title: str
    device: str
    is_compiled: bool = False
    threads: int = 1  # PyTorch's own


PYTORCH = Way("PyTorch on one thread", "cpu")
PYTORCH_AGAIN = Way("PyTorch on two threads", "cpu", threads=2)
OUR_WAYS = (
    Way("eager on the device", "primlib"),
    Way("compiled on the device", "primlib", is_compiled=True),
    Way("compiled on CPU tensors", "cpu", is_compiled=True),
)


class Run(NamedTuple):
    losses: np.ndarray
    peak_mib: int  # the process's resident memory


def _losses(make_task: Callable[[], Task], way: Way) -> Iterator[torch.Tensor]:
    """The loss of each step. It is an error if PyTorch's own kernels run any operator in primlib's place."""
    warnings.simplefilter("error", HostFallback)
    warnings.simplefilter("error", LeftToPyTorch)
    torch.set_num_threads(way.threads)
    if way.device == "primlib":
        register()
    torch.manual_seed(0)
    model, inputs, labels = (part.to(way.device) for part in make_task())
    optimizer = torch.optim.AdamW(model.parameters(), RATE)

    def loss_of_batch() -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(inputs), labels)

    compile = partial(torch.compile, backend="primlib", disable=not way.is_compiled)
    forward, update = compile(loss_of_batch), compile(optimizer.step)
    while True:
        optimizer.zero_grad()
        loss = forward()
        loss.backward()
        update()
        yield loss


def _train(name: str, way: Way) -> Run:
    losses = [loss.item() for loss in itertools.islice(_losses(MODELS[name], way), STEPS)]
    return Run(np.array(losses), peak_resident_bytes() // 2**20)


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def follows_the_cpu(name: str) -> bool:
    """Whether each of our ways has PyTorch's losses, and about its peak of memory."""
    theirs = _apart(_train, name, PYTORCH)
    print(f"{name}: the loss goes from {theirs.losses[0]:.4f} to {theirs.losses[-1]:.4f}, in {theirs.peak_mib} MiB")

    def compare(way: Way) -> tuple[float, float]:
        run = _apart(_train, name, way)
        difference, memory = abs(run.losses - theirs.losses).max(), run.peak_mib / theirs.peak_mib
        print(f"  {way.title}: losses within {difference:.1e}; {run.peak_mib} MiB, or {memory:.2f}x", flush=True)
        return difference, memory

    difference, memory = np.max([compare(way) for way in OUR_WAYS], axis=0)
    has_losses = difference <= TOLERANCE or difference <= compare(PYTORCH_AGAIN)[0]
    return bool(has_losses and memory <= MEMORY_RATIO)


def _is_flat(way: Way) -> bool:
    held = []
    for step, loss in enumerate(itertools.islice(_losses(small, way), LONG_RUN), 1):
        if step in (SETTLED, LONG_RUN):
            report = f"{way.title}, step {step}: loss {loss.item():.4f}"
            gc.collect()
            in_tensors = torch.primlib.memory_allocated()
            held.append((in_tensors, torch.primlib.memory_reserved(), resident_bytes() // 2**20))
            print("{}, {} bytes in tensors, {} reserved, {} MiB resident".format(report, *held[-1]), flush=True)
    (*pool_before, resident_before), (*pool_after, resident_after) = held
    return pool_after == pool_before and resident_after <= resident_before + RESIDENT_DRIFT


def memory_is_flat() -> bool:
    """Whether a long run on the device ends with the memory that it had once it had settled."""
    verdicts = [_apart(_is_flat, way) for way in OUR_WAYS if way.device == "primlib"]
    return all(verdicts)


def show_overheads() -> None:
    """The processor time of the calling thread, which includes the driver's share of a launch."""
    x = torch.rand(16, 16, device=register())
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
    checks = {name: partial(follows_the_cpu, name) for name in MODELS} | {"long-run": memory_is_flat}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=[*checks, "overheads"])
    chosen = parser.parse_args().checks
    failed = [name for name in chosen if name in checks and not checks[name]()]
    if "overheads" in chosen:
        show_overheads()
    if failed:
        print("failed:", *failed)
    return int(bool(failed))
