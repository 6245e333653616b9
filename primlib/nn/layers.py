"""The built-in layers. Each takes its input's dims from the layer before it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from primlib import expr, graph
from primlib.errors import InvalidArgument, check_float, check_int
from primlib.formulas import LEFT_OUT, check_eltwise
from primlib.graph import Value
from primlib.nn.scope import Layer, Scope
from primlib.primitives.norm import BatchNormForward
from primlib.primitives.window import Padding, PerAxis, per_axis


def he_uniform(rng: np.random.Generator, dims: tuple[int, ...]) -> np.ndarray:
    """Weights that keep the variance of a signal through a product and a ReLU."""
    return (rng.random(dims, np.float32) * 2 - 1) * math.sqrt(6 / math.prod(dims[1:]))


def check_fraction(name: str, value: float) -> float:
    """Return a number that is at least 0 and less than 1."""
    if not 0 <= check_float(name, value) < 1:
        raise InvalidArgument(f"{name} is {value}; it must be at least 0 and less than 1")
    return value


class Sequential(Layer):
    """Layers in order. They are named by their positions, or by their keywords."""

    def __init__(self, *layers: Layer, **named: Layer) -> None:
        self.layers = [(str(number), layer) for number, layer in enumerate(layers)]
        self.layers += named.items()

    def forward(self, x: Value, scope: Scope) -> Value:
        for name, layer in self.layers:
            x = scope.call(name, layer, x)
        return x


@dataclass(frozen=True)
class Residual(Layer):
    """body(x) + shortcut(x). Without a shortcut, body(x) + x."""

    body: Layer
    shortcut: Layer | None = None

    def forward(self, x: Value, scope: Scope) -> Value:
        around = x if self.shortcut is None else scope.call("shortcut", self.shortcut, x)
        y = scope.call("body", self.body, x)
        if y.dims != around.dims:
            raise InvalidArgument(f"body gives {y.dims[1:]} and the shortcut {around.dims[1:]}; they must be equal")
        return y + around


@dataclass(frozen=True)
class Conv(Layer):
    """A convolution, in as many spatial dims as the input has after its channels."""

    channels: int
    kernel: PerAxis
    _: KW_ONLY
    strides: PerAxis = 1
    padding: Padding = 0
    dilation: PerAxis = 1
    groups: int = 1
    bias: bool = True
    algorithm: str = "auto"

    def forward(self, x: Value, scope: Scope) -> Value:
        _check_image(x)
        channels = check_int("channels", self.channels, 1)
        group_inputs = x.dims[1] // check_int("groups", self.groups, 1)
        kernel = per_axis("kernel", self.kernel, x.ndim - 2)
        weights = scope.parameter("weight", (channels, group_inputs, *kernel), he_uniform)
        bias = scope.parameter("bias", (channels,)) if self.bias else None
        options = {name: getattr(self, name) for name in ("strides", "padding", "dilation", "groups", "algorithm")}
        return graph.conv(x, weights, bias, training=scope.training, **options)


@dataclass(frozen=True)
class Linear(Layer):
    """A fully connected layer, which maps the last dim to `features`."""

    features: int
    _: KW_ONLY
    bias: bool = True

    def forward(self, x: Value, scope: Scope) -> Value:
        *outer, inputs = x.dims
        weights = scope.parameter("weight", (check_int("features", self.features, 1), inputs), he_uniform)
        bias = scope.parameter("bias", (self.features,)) if self.bias else None
        return graph.linear(x.reshape([-1, inputs]), weights, bias).reshape([*outer, self.features])


@dataclass(frozen=True)
class Activation(Layer):
    """An activation function: any of the eltwise primitive's algorithms."""

    algorithm: str
    alpha: float = LEFT_OUT
    beta: float = LEFT_OUT

    def __post_init__(self) -> None:
        checked = check_eltwise(self.algorithm, self.alpha, self.beta)
        for name in "alpha", "beta":
            if getattr(self, name) is LEFT_OUT:
                object.__setattr__(self, name, checked[name])

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.eltwise(x, self.algorithm, self.alpha, self.beta)


class ReLU(Activation):
    def __init__(self, slope: float = 0.0) -> None:
        super().__init__("relu", slope)


class GELU(Activation):
    def __init__(self) -> None:
        super().__init__("gelu_erf")


class Sigmoid(Activation):
    def __init__(self) -> None:
        super().__init__("logistic")


class Tanh(Activation):
    def __init__(self) -> None:
        super().__init__("tanh")


@dataclass(frozen=True)
class Softmax(Layer):
    axis: int = -1

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.softmax(x, self.axis)


@dataclass(frozen=True)
class MaxPool(Layer):
    """The maximum of each window. `strides` defaults to the kernel, and the kernel to the whole image."""

    kernel: PerAxis | None = None
    _: KW_ONLY
    strides: PerAxis | None = None
    padding: Padding = 0
    algorithm: str = field(default="max", init=False)

    def forward(self, x: Value, scope: Scope) -> Value:
        _check_image(x)
        kernel = x.dims[2:] if self.kernel is None else self.kernel
        strides = kernel if self.strides is None else self.strides
        return graph.pool(x, self.algorithm, kernel, strides=strides, padding=self.padding)


@dataclass(frozen=True)
class AvgPool(MaxPool):
    """The average of each window, with the arguments of MaxPool. Padding counts as zeros."""

    algorithm: str = field(default="avg_include_padding", init=False)


@dataclass(frozen=True)
class LRN(Layer):
    """Local response normalization across channels."""

    local_size: int = 5
    _: KW_ONLY
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def forward(self, x: Value, scope: Scope) -> Value:
        return graph.lrn(x, **vars(self))


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Layer):
    """Batch normalization. Inference uses the running statistics.

    Training uses the batch's own statistics, and moves the running ones towards them by `momentum`.
    """

    momentum: float = 0.1
    epsilon: float = 1e-5

    def forward(self, x: Value, scope: Scope) -> Value:
        if not 0 <= check_float("momentum", self.momentum) <= 1:
            raise InvalidArgument(f"momentum is {self.momentum}; it must be 0 to 1")
        channels = x.dims[1:2]
        scale = scope.parameter("weight", channels, 1)
        shift = scope.parameter("bias", channels)
        mean = scope.buffer("running_mean", channels)
        variance = scope.buffer("running_var", channels, 1)
        if not scope.training:
            return graph.batch_norm(x, mean, variance, scale, shift, epsilon=self.epsilon)
        op = BatchNormForward(x.desc, scale=scale.desc, shift=shift.desc, epsilon=self.epsilon, training=True)
        batch = graph.apply(op, src=x, scale=scale, shift=shift)
        unbiased = graph.elementwise(_unbiased, batch["variance"], x.size // x.dims[1])
        scope.assign("running_mean", mean + self.momentum * (batch["mean"] - mean))
        scope.assign("running_var", variance + self.momentum * (unbiased - variance))
        return batch["dst"]


def _unbiased(variance: expr.Expr, count: expr.Expr) -> expr.Expr:
    """The variance of `count` elements, with Bessel's correction."""
    return variance * (count / expr.maximum(count - 1, 1))


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zeroes each element with probability `rate`, and scales the others to keep the mean."""

    rate: float = 0.5

    def forward(self, x: Value, scope: Scope) -> Value:
        check_fraction("rate", self.rate)
        if self.rate == 0 or not scope.training:
            return x
        is_kept = scope.random(x.dims) >= self.rate
        return graph.where(is_kept, x * (1 / (1 - self.rate)), 0)


@dataclass(frozen=True)
class Reshape(Layer):
    """Gives each sample these dims. One of them may be -1."""

    dims: Sequence[int]

    def forward(self, x: Value, scope: Scope) -> Value:
        return x.reshape([x.dims[0], *self.dims])


class Flatten(Reshape):
    def __init__(self) -> None:
        super().__init__([-1])


def _check_image(x: Value) -> None:
    if not 3 <= x.ndim <= 5:
        raise InvalidArgument("it needs channels, and then 1 to 3 spatial dims")
