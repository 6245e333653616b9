"""Optimizers. Each is a small graph over one flat tensor that holds all the parameters, so a step is a few kernels."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib import graph
from primlib.errors import InvalidArgument, check_float
from primlib.graph import Value
from primlib.nn.layers import check_fraction


def check_not_negative(name: str, value: float) -> float:
    if check_float(name, value) < 0:
        raise InvalidArgument(f"{name} is {value}; it must be at least 0")
    return float(value)


@dataclass(frozen=True)
class Optimizer:
    """A rule that turns gradients into changes of the parameters. A subclass defines `direction`."""

    learning_rate: float
    _: KW_ONLY
    weight_decay: float = 0.0  # this times a parameter is added to its gradient

    def __post_init__(self) -> None:
        check_not_negative("learning_rate", self.learning_rate)
        check_not_negative("weight_decay", self.weight_decay)

    def direction(self, gradient: Value) -> Value:
        """Build the direction of descent. An update subtracts it, times the learning rate, from the parameters."""
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with PyTorch's form of momentum."""

    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("momentum", self.momentum)

    def direction(self, gradient: Value) -> Value:
        return _decayed("momentum", self.momentum, gradient) if self.momentum else gradient


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam: the running mean of the gradient, over the root of the running mean of its square."""

    learning_rate: float = 1e-3
    _: KW_ONLY
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fraction("beta1", self.beta1)
        check_fraction("beta2", self.beta2)
        if check_float("epsilon", self.epsilon) <= 0:
            raise InvalidArgument(f"epsilon is {self.epsilon}; it must be more than 0")

    def direction(self, gradient: Value) -> Value:
        mean = _average("mean", self.beta1, gradient)
        square = _average("square", self.beta2, gradient * gradient)
        return mean / (graph.sqrt(square) + self.epsilon)


def _decayed(name: str, decay: float, term: Value) -> Value:
    """A state that each step multiplies by `decay`, and then adds `term` to."""
    total = decay * term.graph.state(name, term.dims) + term
    term.graph.assign(name, total)
    return total


def _average(name: str, decay: float, term: Value) -> Value:
    """A decayed sum over the sum of its weights, which is Adam's correction of the bias."""
    total = _decayed(name, decay, term)
    weight = _decayed(f"{name}_weight", decay, graph.fill(term.graph, (), 1))
    return total / weight
