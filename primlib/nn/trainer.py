"""Training: one program leaves the gradients on the device, and another applies the optimizer to them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from primlib import graph
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.graph import Program
from primlib.graph.autodiff import BACKWARD
from primlib.graph.files import FilePath
from primlib.nn import checkpoint
from primlib.nn.losses import Loss
from primlib.nn.network import MAX_PROGRAMS, MAX_SEED, Network
from primlib.nn.optimizers import Optimizer, check_size
from primlib.nn.table import Table
from primlib.runtime.memory import Memory

COUNTERS = ("steps", "epochs", "position")


class Trainer:
    """Trains `network`. Its `gradients` are views of the one memory `flat_gradients`."""

    def __init__(self, network: Network, loss: Loss, optimizer: Optimizer) -> None:
        self.network, self.loss = check_type("network", network, Network), check_type("loss", loss, Loss)
        self.optimizer = check_type("optimizer", optimizer, Optimizer)
        self.steps = self.epochs = self.position = 0  # `position` counts the samples done in this epoch
        self._update = self._compile_update()
        self.learning_rate = optimizer.learning_rate
        self.flat_gradients = self._update.state["/gradients"]
        self.gradients = network._split(self.flat_gradients)
        self._program = functools.lru_cache(MAX_PROGRAMS)(self._compile)

    @property
    def learning_rate(self) -> float:
        """It may change between steps, and nothing is compiled again."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._learning_rate = check_size("learning_rate", rate)
        self._update.set("/rate", rate)

    def backward(self, x: ArrayLike, y: ArrayLike) -> float:
        """The loss of one batch. Its gradients replace `gradients`."""
        return self._loss(*self._checked(x, y), training=True)

    def update(self) -> None:
        """Apply the optimizer to `gradients`, as they are now."""
        self._update.execute()
        self.steps += 1

    def step(self, x: ArrayLike, y: ArrayLike) -> float:
        loss = self.backward(x, y)
        self.update()
        return loss

    def epoch(self, x: ArrayLike, y: ArrayLike, batch: int, after_step: Callable[[float], Any] | None = None) -> float:
        """Go through the shuffled samples once, from `position` on, and return their mean loss.

        `after_step` gets each batch's loss. A checkpoint that it saves resumes in the middle of the epoch.
        """
        (x, y, dtype), batch = self._checked(x, y), check_int("batch", batch, 1)
        if self.position >= len(x):
            raise InvalidArgument(f"x has {len(x)} samples, but this epoch is at sample {self.position} of other data")
        order, total = np.random.default_rng([self.network.seed, self.epochs]).permutation(len(x))[self.position :], 0.0
        for chosen in np.split(order, range(batch, len(order), batch)):
            loss = self._loss(x[chosen], y[chosen], dtype, training=True)
            self.update()
            finished, self.position = divmod(self.position + len(chosen), len(x))
            self.epochs, total = self.epochs + finished, total + loss * len(chosen)
            if after_step:
                after_step(loss)
        return total / len(order)

    def evaluate(self, x: ArrayLike, y: ArrayLike, batch: int = 256) -> float:
        """The mean loss in inference. Nothing changes."""
        (x, y, dtype), batch = self._checked(x, y), check_int("batch", batch, 1)
        parts = (slice(start, start + batch) for start in range(0, len(x), batch))
        return sum(self._loss(x[part], y[part], dtype, training=False) * len(x[part]) for part in parts) / len(x)

    def program(self, x: ArrayLike, y: ArrayLike) -> Program:
        """The program that `backward` runs for this batch, with its inputs set."""
        program, inputs = self._prepare(*self._checked(x, y), training=True)
        for name, array in inputs.items():
            program.set(name, array)
        return program

    def profile(self, x: ArrayLike, y: ArrayLike, repeats: int = 3) -> Table:
        """Each layer's own time for this batch. A fused kernel counts for one of its layers. Nothing changes."""
        times: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for step in self.program(x, y).profile(repeats).steps:
            times[step.scope.removeprefix(BACKWARD)][step.scope.startswith(BACKWARD)] += step.seconds * 1e3
        kinds = {name: kind for name, (kind, _) in self.network._layout.layers.items()}
        kinds["/loss"] = type(self.loss).__name__
        rows: list[tuple[Any, ...]] = [
            (name.lstrip("/"), kinds.get(name, ""), *times[name]) for name in dict.fromkeys([*kinds, *times])
        ]
        rows.append(("optimizer", type(self.optimizer).__name__, 0.0, self._update.profile(repeats).seconds * 1e3))
        total = "total", "", sum(row[2] for row in rows), sum(row[3] for row in rows)
        return Table(("layer", "kind", "forward ms", "backward ms"), (*rows, total))

    def save(self, path: FilePath) -> None:
        """Everything that training needs to resume exactly."""
        progress = {name: getattr(self, name) for name in (*COUNTERS, "learning_rate")}
        checkpoint.save(path, self._tensors(), progress | {"seed": self.network.seed, "optimizer": self._settings()})

    def load(self, path: FilePath) -> None:
        with checkpoint.loading(path, self._tensors(), with_optimizer=True) as saved:
            if saved.get("optimizer") != self._settings():
                raise InvalidArgument(f"its optimizer is {saved.get('optimizer')}; this one is {self._settings()}")
            counters = {name: check_int(name, saved[name], 0) for name in COUNTERS}
            seed, rate = check_int("seed", saved["seed"], 0, MAX_SEED), check_size("its rate", saved["learning_rate"])
        vars(self).update(counters)
        self.network.seed, self.learning_rate = seed, rate

    def _settings(self) -> dict[str, Any]:
        settings = {name: float(value) for name, value in asdict(self.optimizer).items() if name != "learning_rate"}
        return {"kind": type(self.optimizer).__name__, **settings}

    def _tensors(self) -> dict[str, Memory]:
        tensors = dict(self.network._tensors)
        for name, memory in self._update.state.items():
            if not name.startswith("/"):
                is_flat = memory.desc == self.flat_gradients.desc
                parts = (
                    {f"/{own}": part for own, part in self.network._split(memory).items()} if is_flat else {"": memory}
                )
                tensors |= {checkpoint.OPTIMIZER + name + own: part for own, part in parts.items()}
        return tensors

    def _checked(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, str]:
        x, y = self.network._samples(x), np.asanyarray(y)
        if not len(x) or y.shape[:1] != x.shape[:1]:
            raise InvalidArgument(f"x has shape {x.shape} and y {y.shape}; they need as many samples, and at least 1")
        return x, y, self.loss.check(y, self.network.output_dims)

    def _prepare(self, x: np.ndarray, y: np.ndarray, dtype: str, training: bool) -> tuple[Program, dict[str, Any]]:
        program = self._program(y.shape, dtype, training)
        return program, self.network._inputs(program, x, self._draw()) | {"/y": y}

    def _draw(self) -> int:
        """The number that decides this step's random values."""
        return self.steps

    def _loss(self, x: np.ndarray, y: np.ndarray, dtype: str, training: bool) -> float:
        program, inputs = self._prepare(x, y, dtype, training)
        return program.run(inputs)["loss"].item()

    def _compile(self, targets: tuple[int, ...], dtype: str, training: bool) -> Program:
        trace, output = self.network._trace(targets[0], training)
        with trace.graph.scope("/loss"):
            loss = trace.graph.own("the loss", self.loss.forward(output, trace.graph.input("/y", targets, dtype)))
        if loss.size != 1:
            raise InvalidArgument(f"the loss is {loss}; it must be one number")
        trace.graph.output("loss", loss)
        parameters = {name: value for name, (value, _) in trace.parameters.items()} if training else {}
        for name, gradient in zip(parameters, graph.gradients(loss, [*parameters.values()])):
            trace.graph.state(f"/gradients/{name}", gradient.dims)
            trace.graph.assign(f"/gradients/{name}", gradient)
        return self.network._compile(
            trace.graph, **{f"/gradients/{name}": held for name, held in self.gradients.items()}
        )

    def _compile_update(self) -> Program:
        flat, decay, update = self.network.flat_parameters, self.optimizer.weight_decay, graph.Graph()
        parameters, gradients = (update.state(name, flat.desc.dims) for name in ("/parameters", "/gradients"))
        direction = self.optimizer.direction(gradients + decay * parameters if decay else gradients)
        update.assign("/parameters", parameters - update.input("/rate", ()) * direction)
        return update.compile(self.network.engine, state={"/parameters": flat})
