"""Training: one program leaves the gradients on the device, and another applies the optimizer to them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from primlib import graph
from primlib.dims import Size
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.graph import Graph, Program
from primlib.graph.autodiff import BACKWARD
from primlib.graph.files import FilePath
from primlib.nn import checkpoint
from primlib.nn.losses import Loss
from primlib.nn.network import MAX_SEED, Network
from primlib.nn.optimizers import Optimizer, check_not_negative
from primlib.nn.table import Table
from primlib.runtime.memory import Memory

COUNTERS = ("steps", "epochs", "position")
# The trainer's own names in its graphs. No layer's name starts with a slash.
_TARGETS = "/y"
_LOSS_SCOPE = "/loss"
_RATE = "/rate"
_PARAMETERS = "/parameters"
_GRADIENTS = "/gradients"


class Trainer:
    """Trains `network`. Its `gradients` are views of the one memory `flat_gradients`."""

    def __init__(self, network: Network, loss: Loss, optimizer: Optimizer) -> None:
        self.network = check_type("network", network, Network)
        self.loss = check_type("loss", loss, Loss)
        self.optimizer = check_type("optimizer", optimizer, Optimizer)
        self.steps = 0
        self.epochs = 0
        self.position = 0  # the number of samples that this epoch has done
        self._update = self._compile_update()
        self.learning_rate = optimizer.learning_rate
        self.flat_gradients = self._update.state[_GRADIENTS]
        self.gradients = network.split(self.flat_gradients)
        self._programs = network.new_programs(loss)

    @property
    def learning_rate(self) -> float:
        """The rate of the next update. It may change between steps, and nothing is compiled again."""
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._learning_rate = check_not_negative("learning_rate", rate)
        self._update.set(_RATE, rate)

    def backward(self, x: ArrayLike, y: ArrayLike) -> float:
        """Return the loss of one batch, and replace `gradients` by its gradients."""
        return self._loss(*self._checked(x, y), training=True)

    def update(self) -> None:
        """Apply the optimizer to `gradients`, as they are now."""
        self._update.execute()
        self.steps += 1

    def step(self, x: ArrayLike, y: ArrayLike) -> float:
        """Train on one batch, and return its loss."""
        loss = self.backward(x, y)
        self.update()
        return loss

    def epoch(self, x: ArrayLike, y: ArrayLike, batch: int, after_step: Callable[[float], Any] | None = None) -> float:
        """Go through the shuffled samples once, from `position` on, and return their mean loss.

        `after_step` gets each batch's loss. A checkpoint that it saves resumes in the middle of the epoch.
        """
        x, y, dtype = self._checked(x, y)
        batch = check_int("batch", batch, 1)
        if self.position >= len(x):
            raise InvalidArgument(f"x has {len(x)} samples, but this epoch is at sample {self.position} of other data")
        shuffled = np.random.default_rng([self.network.seed, self.epochs]).permutation(len(x))
        remaining = shuffled[self.position :]
        total = 0.0
        for start in range(0, len(remaining), batch):
            chosen = remaining[start : start + batch]
            loss = self._loss(x[chosen], y[chosen], dtype, training=True)
            self.update()
            total += loss * len(chosen)
            finished, self.position = divmod(self.position + len(chosen), len(x))
            self.epochs += finished
            if after_step:
                after_step(loss)
        return total / len(remaining)

    def evaluate(self, x: ArrayLike, y: ArrayLike, batch: int = 256) -> float:
        """The mean loss in inference. Nothing changes."""
        x, y, dtype = self._checked(x, y)
        batch = check_int("batch", batch, 1)
        total = 0.0
        for start in range(0, len(x), batch):
            part = slice(start, start + batch)
            total += self._loss(x[part], y[part], dtype, training=False) * len(x[part])
        return total / len(x)

    def program(self, x: ArrayLike, y: ArrayLike) -> Program:
        """The program that `backward` runs, with this batch as its inputs."""
        program, inputs = self._program_and_inputs(*self._checked(x, y), training=True)
        for name, array in inputs.items():
            program.set(name, array)
        program.prepare()
        return program

    def profile(self, x: ArrayLike, y: ArrayLike, repeats: int = 3) -> Table:
        """Each layer's own time for this batch. A fused kernel counts for one of its layers. Nothing changes."""
        kinds = {name: layer.kind for name, layer in self.network.layers.items()}
        kinds[_LOSS_SCOPE] = type(self.loss).__name__
        forward_ms: defaultdict[str, float] = defaultdict(float)
        backward_ms: defaultdict[str, float] = defaultdict(float)
        for step in self.program(x, y).profile(repeats).steps:
            layer = step.scope.removeprefix(BACKWARD)
            kinds.setdefault(layer, "")
            times = backward_ms if step.scope.startswith(BACKWARD) else forward_ms
            times[layer] += step.seconds * 1e3
        update_ms = self._update.profile(repeats).seconds * 1e3

        rows = [(name.lstrip("/"), kind, forward_ms[name], backward_ms[name]) for name, kind in kinds.items()]
        rows.append(("optimizer", type(self.optimizer).__name__, 0.0, update_ms))
        rows.append(("total", "", sum(forward_ms.values()), sum(backward_ms.values()) + update_ms))
        return Table(("layer", "kind", "forward ms", "backward ms"), tuple(rows))

    def save(self, path: FilePath) -> None:
        """Write a checkpoint with everything that training needs to resume exactly."""
        progress = {name: getattr(self, name) for name in (*COUNTERS, "learning_rate")}
        checkpoint.save(path, self._tensors(), progress | {"seed": self.network.seed, "optimizer": self._settings()})

    def load(self, path: FilePath) -> None:
        """Resume from a checkpoint of the same model and optimizer. If it is refused, nothing changes."""
        with checkpoint.loading(path, self._tensors(), with_optimizer=True) as saved:
            if saved.get("optimizer") != self._settings():
                raise InvalidArgument(f"its optimizer is {saved.get('optimizer')}; this one is {self._settings()}")
            counters = {name: check_int(name, saved[name], 0) for name in COUNTERS}
            seed = check_int("seed", saved["seed"], 0, MAX_SEED)
            rate = check_not_negative("its rate", saved["learning_rate"])
        for name, count in counters.items():
            setattr(self, name, count)
        self.network.seed = seed
        self.learning_rate = rate

    def _settings(self) -> dict[str, Any]:
        """The optimizer's kind and its fixed settings, which a checkpoint must match."""
        settings = {name: float(value) for name, value in asdict(self.optimizer).items() if name != "learning_rate"}
        return {"kind": type(self.optimizer).__name__, **settings}

    def _tensors(self) -> dict[str, Memory]:
        """What a checkpoint holds: the network's tensors, and the optimizer's state, split by parameter."""
        tensors = dict(self.network.tensors)
        for name, memory in self._update.state.items():
            if name.startswith("/"):
                continue
            if memory.desc == self.flat_gradients.desc:
                for parameter, part in self.network.split(memory).items():
                    tensors[f"{checkpoint.OPTIMIZER}{name}/{parameter}"] = part
            else:
                tensors[checkpoint.OPTIMIZER + name] = memory
        return tensors

    def _checked(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, str]:
        """The samples and the targets as arrays, and the type that the loss wants the targets in."""
        x = self.network.check_samples(x)
        y = np.asanyarray(y)
        if not len(x) or y.shape[:1] != x.shape[:1]:
            raise InvalidArgument(f"x has shape {x.shape} and y {y.shape}; they need as many samples, and at least 1")
        return x, y, self.loss.check(y, self.network.output_dims)

    def _loss(self, x: np.ndarray, y: np.ndarray, dtype: str, training: bool) -> float:
        program, inputs = self._program_and_inputs(x, y, dtype, training)
        return program.run(inputs)["loss"].item()

    def _program_and_inputs(
        self, x: np.ndarray, y: np.ndarray, dtype: str, training: bool
    ) -> tuple[Program, dict[str, Any]]:
        target_dims = y.shape[1:]

        def trace(batch: Size) -> Graph:
            return self._loss_graph(batch, target_dims, dtype, training)

        program = self._programs.get((target_dims, dtype, training), len(x), trace, self._compile)
        return program, self.network.inputs_for(program, x, self._random_step()) | {_TARGETS: y}

    def _random_step(self) -> int:
        """The number that, with the seed, decides this step's random values."""
        return self.steps

    def _loss_graph(self, batch: Size, target_dims: tuple[int, ...], dtype: str, training: bool) -> Graph:
        """The graph of the loss. In training, it also assigns each parameter's gradient to a state."""
        trace, output = self.network.trace(batch, training)
        with trace.graph.scope(_LOSS_SCOPE):
            targets = trace.graph.input(_TARGETS, (batch, *target_dims), dtype)
            loss = trace.graph.own("the loss", self.loss.forward(output, targets))
        if loss.size != 1:
            raise InvalidArgument(f"the loss is {loss}; it must be one number")
        trace.graph.output("loss", loss)
        parameters = {name: declared.value for name, declared in trace.parameters.items()} if training else {}
        for name, gradient in zip(parameters, graph.gradients(loss, list(parameters.values()))):
            trace.graph.state(f"{_GRADIENTS}/{name}", gradient.dims)
            trace.graph.assign(f"{_GRADIENTS}/{name}", gradient)
        return trace.graph

    def _compile(self, loss_graph: Graph) -> Program:
        gradients = {f"{_GRADIENTS}/{name}": memory for name, memory in self.gradients.items()}
        return self.network.compile(loss_graph, gradients, exact=True)  # training keeps to one or two batch sizes

    def _compile_update(self) -> Program:
        """The program that applies the optimizer to all the parameters, as one flat tensor."""
        flat = self.network.flat_parameters
        update = Graph()
        parameters = update.state(_PARAMETERS, flat.desc.dims)
        gradients = update.state(_GRADIENTS, flat.desc.dims)
        if self.optimizer.weight_decay:
            gradients = gradients + self.optimizer.weight_decay * parameters
        direction = self.optimizer.direction(gradients)
        update.assign(_PARAMETERS, parameters - update.input(_RATE, ()) * direction)
        return update.compile(self.network.engine, state={_PARAMETERS: flat})
