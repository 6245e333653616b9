"""Turning a seed into a graph of several operations, with named dims, 16-bit types and quantized weights.

Most operations of such a graph compute small integers, so every engine must give the same result in any order of sums.
Operations that round, such as norms, come last, and only their outputs are compared within a tolerance.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import primlib as pl
from primlib import expr, graph
from primlib.dims import Size, evaluate
from primlib.graph import Value
from tools.fuzzing.draws import BLOCK_SEEDS, EDGES, SMALL, Draw

TYPES = ("f32", "f32", "f16", "bf16", "s8", "u8")
LARGEST_FACTOR = 16  # a product's input is no larger, so that its sums stay below 2^24
LARGEST_F16 = 60_000
MOST_ELEMENTS = 400_000  # of any value, at the largest sizes


@dataclass(frozen=True)
class Integers:
    """A value that holds only integers, with a bound on their magnitude."""

    value: Value
    bound: int


Step = Callable[[Integers], Integers]


class RandomGraph:
    """A graph on tokens of dims (batch, length, width), or on images of dims (batch, channels, height, width)."""

    def __init__(self, seed: int) -> None:
        self._draw = Draw(seed * BLOCK_SEEDS + 1)
        self._numbers = np.random.default_rng(seed)
        self.graph = graph.Graph()
        self.rounded_outputs: set[str] = set()
        self._largest_sizes: dict[str, int] = {}

        self._is_image = self._draw.chance(0.35)
        first = self._input("x", self._image_dims() if self._is_image else self._token_dims())
        self._values = [first]
        for _ in range(self._draw.integer(3, 8)):
            self._grow()
        self._declare_outputs()

    # Inputs

    def sizes_to_try(self) -> list[dict[str, int]]:
        """Return sizes for the named dims: their largest, then 1, then one at the edge of a tile, and maybe 0."""
        largest = self._largest_sizes
        if not largest:
            return [{}]
        at_edges = {name: self._size(most) for name, most in largest.items()}
        tried = [largest, dict.fromkeys(largest, 1), at_edges]
        if not self._is_image:  # a window needs an image
            tried.append(at_edges | {self._draw.pick(largest): 0})
        return self._draw.shuffled(tried)

    def inputs(self, sizes: dict[str, int]) -> dict[str, np.ndarray]:
        """Return new values for the inputs."""
        shapes = {name: [evaluate(size, sizes) for size in value.dims] for name, value in self.graph.inputs.items()}
        return {name: self._numbers.integers(0, 4, shape) for name, shape in shapes.items()}

    def _size(self, most: int) -> int:
        return self._draw.pick(size for size in (*SMALL, *EDGES) if size <= most)

    def _maybe_named(self, name: str, most: int) -> Size:
        size = self._size(most)
        if self._draw.chance(0.4):
            return size
        self._largest_sizes[name] = max(2, size)
        return pl.Dim(name, max=self._largest_sizes[name])

    def _token_dims(self) -> list[Size]:
        return [self._maybe_named("batch", 4), self._maybe_named("length", 130), self._size(260)]

    def _image_dims(self) -> list[Size]:
        height = self._maybe_named("height", 18) if self._draw.chance(0.3) else self._size(18)
        return [self._maybe_named("batch", 4), self._size(66), height, self._size(18)]

    def _input(self, name: str, dims: Sequence[Size]) -> Integers:
        return Integers(self.graph.input(name, dims, self._draw.pick(TYPES)), 3)

    def _weights(self, *dims: int) -> np.ndarray:
        return self._numbers.integers(-3, 4, dims).astype("f4")

    # The body

    def _grow(self) -> None:
        steps: list[Step] = [self._activation, self._converted, self._with_other, self._with_other, self._with_bias]
        steps += [self._joined, self._strided, self._centred]
        if self._is_image:
            steps += [self._conv] * 5 + [self._depthwise, self._deconv, self._pooled, self._pooled, self._int8_conv]
        else:
            steps += [self._linear] * 3 + [self._quantized_linear] * 3 + [self._int8_linear] * 2
            steps += [self._mixed_tokens, self._summed_up, self._padded]
        source = self._values[-1] if self._draw.chance(0.75) else self._draw.pick(self._values)
        result = self._draw.pick(steps)(source)
        if math.prod(self._largest(size) for size in result.value.dims) <= MOST_ELEMENTS:
            self._values.append(result)

    def _largest(self, size: Size) -> int:
        return evaluate(size, self._largest_sizes)

    def _feature_axis(self) -> int:
        return 1 if self._is_image else 2

    def _small(self, x: Integers) -> Value:
        """Return x in f32, made small if it may be large. A remainder does so without hiding a wrong sum."""
        value = x.value.astype("f32")
        if x.bound <= LARGEST_FACTOR:
            return value
        if self._draw.chance(0.3):
            return graph.eltwise(value, "clip", -LARGEST_FACTOR, LARGEST_FACTOR)
        return graph.elementwise(lambda x: x - 16 * expr.floor(x * 0.0625) - 8, value)

    def _factors(self, x: Integers, weights: np.ndarray) -> tuple[Value, Value]:
        """Return x and the weights in one type of float. Sums of 16-bit factors are rounded once, when stored."""
        dtype = self._draw.pick(["f32", "f32", "f32", "f16", "bf16"])
        if dtype == "f16" and _sum_bound(weights[0].size) > LARGEST_F16:
            dtype = "bf16"
        return self._small(x).astype(dtype), self.graph.constant(weights, dtype)

    def _activation(self, x: Integers) -> Integers:
        function = self._draw.pick([graph.relu, graph.abs, graph.neg])
        return Integers(function(x.value.astype("f32")), x.bound)

    def _converted(self, x: Integers) -> Integers:
        dtype = self._draw.pick(TYPES)
        if dtype == "f16" and x.bound > LARGEST_F16:
            return Integers(self._small(x).astype(dtype), LARGEST_FACTOR)
        return Integers(x.value.astype(dtype), 2 * x.bound)  # it may round up

    def _with_other(self, x: Integers) -> Integers:
        """Combine x with an earlier value of its dims, as a residual connection does, or with a new input."""
        earlier = [each for each in self._values if each.value.dims == x.value.dims and each is not x]
        other = self._draw.pick(earlier) if earlier else self._input(f"x{len(self.graph.inputs)}", x.value.dims)
        if self._draw.chance(0.3) or x.bound + other.bound >= 2**23:
            return Integers(self._small(x) * self._small(other), LARGEST_FACTOR**2)
        function = self._draw.pick([graph.add, graph.add, graph.sub, graph.maximum])
        return Integers(function(x.value.astype("f32"), other.value), x.bound + other.bound)

    def _with_bias(self, x: Integers) -> Integers:
        features = int(x.value.dims[self._feature_axis()])
        bias = self._weights(features, 1, 1) if self._is_image else self._weights(features)
        return Integers(x.value.astype("f32") + bias, x.bound + 3)

    def _joined(self, x: Integers) -> Integers:
        axis = self._draw.integer(1, x.value.ndim - 1)
        return Integers(graph.concat([x.value, graph.flip(x.value, axis)], axis), x.bound)

    def _strided(self, x: Integers) -> Integers:
        axis = self._draw.integer(0, x.value.ndim - 1)
        index = (*[slice(None)] * axis, slice(None, None, self._draw.pick([2, -1])))
        return Integers(x.value[index], x.bound)

    def _centred(self, x: Integers) -> Integers:
        """Subtract a sum along one axis, or the largest feature."""
        value = self._small(x)
        if self._draw.chance(0.5):
            return Integers(value - value.max(self._feature_axis(), keepdims=True), 2 * LARGEST_FACTOR)
        axis = self._draw.integer(0, value.ndim - 1)
        return Integers(value - value.sum(axis, keepdims=True), _sum_bound(self._largest(value.dims[axis])))

    # Steps on tokens

    def _linear(self, x: Integers) -> Integers:
        width, outputs = int(x.value.dims[-1]), self._size(260)
        value, weights = self._factors(x, self._weights(outputs, width))
        return Integers(value @ weights.T, _sum_bound(width))

    def _quantized_weights(self, outputs: int, width: int) -> graph.QuantizedValue:
        """Return weights whose magnitudes are at most 30."""
        dtype = self._draw.pick(["s4", "u4", "s8", "u8"])
        group = self._draw.pick([16, 32, 32, 64, 128])
        lowest = -8 if dtype.startswith("s") else 0
        groups = outputs, -(-width // group)
        values = self._numbers.integers(lowest, lowest + 16, (outputs, width))
        scales = self._numbers.integers(1, 3, groups).astype(self._draw.pick(["f2", "f4"]))
        zero_points = self._numbers.integers(lowest, lowest + 16, groups) if self._draw.chance(0.5) else None
        return graph.quantized(self.graph, values, scales, zero_points, dtype=dtype, group=group)

    def _quantized_linear(self, x: Integers) -> Integers:
        width = int(x.value.dims[-1])
        weights = self._quantized_weights(self._size(260), width)
        return Integers(graph.linear(self._small(x), weights), 10 * _sum_bound(width))

    def _bytes_and_weights(self, x: Integers, *dims: int) -> tuple[Value, Value]:
        """Return u8 and s8 factors that span their types, so that a sum in 16 bits would saturate."""
        activations = (self._small(x) * 15 + 128).astype("u8")
        return activations, self.graph.constant(self._numbers.integers(-128, 128, dims), "s8")

    def _low_bits(self, sums: Value) -> Integers:
        return Integers(graph.elementwise(lambda x: expr.bitwise_and(x, 15), sums), 15)

    def _int8_linear(self, x: Integers) -> Integers:
        value, weights = self._bytes_and_weights(x, 1, int(x.value.dims[-1]), self._size(260))
        dst = pl.MemoryDesc((*value.dims[:-1], weights.dims[-1]), "s32")
        op = pl.Matmul(value.desc, weights.desc, dst=dst)
        return self._low_bits(graph.apply(op, src=value, weights=weights)["dst"])

    def _mixed_tokens(self, x: Integers) -> Integers:
        """Multiply as attention does, where the named dims are the columns and the terms of a sum."""
        value = self._small(x)
        scores = Integers(value @ value.transpose([0, 2, 1]), 6 * _sum_bound(int(value.dims[2])))
        return Integers(self._small(scores) @ value, 6 * _sum_bound(self._largest(value.dims[1])))

    def _summed_up(self, x: Integers) -> Integers:
        axis = self._draw.integer(1, 2)
        sums = graph.cumsum(self._small(x), axis, exclusive=self._draw.chance(0.5), reverse=self._draw.chance(0.5))
        return Integers(sums, _sum_bound(self._largest(sums.dims[axis])))

    def _padded(self, x: Integers) -> Integers:
        padding = [0, (self._draw.integer(0, 2), self._draw.integer(0, 2)), (0, self._draw.integer(0, 2))]
        return Integers(graph.pad(x.value, padding, 1), x.bound)

    # Steps on images

    def _window(self) -> tuple[int, dict[str, int]]:
        """Return the size of a kernel, and the strides and the padding that let it fit any image."""
        kernel = self._draw.pick([1, 1, 3, 3, 5])
        return kernel, {"strides": self._draw.pick([1, 1, 2]), "padding": kernel // 2}

    def _conv(self, x: Integers) -> Integers:
        kernel, window = self._window()
        channels, outputs = int(x.value.dims[1]), self._size(66)
        value, weights = self._factors(x, self._weights(outputs, channels, kernel, kernel))
        bias = self.graph.constant(self._weights(outputs), value.dtype) if self._draw.chance(0.5) else None
        result = graph.conv(value, weights, bias, algorithm="direct", **window)
        return Integers(result, _sum_bound(channels * kernel**2))

    def _depthwise(self, x: Integers) -> Integers:
        """Convolve in groups of one channel, or of a few."""
        kernel, window = self._window()
        channels = int(x.value.dims[1])
        group = self._draw.pick(size for size in (1, 1, 2, 4, 8) if channels % size == 0)
        value, weights = self._factors(x, self._weights(channels, group, kernel, kernel))
        result = graph.conv(value, weights, groups=channels // group, algorithm="direct", **window)
        return Integers(result, _sum_bound(group * kernel**2))

    def _deconv(self, x: Integers) -> Integers:
        kernel, window = self._window()
        channels = int(x.value.dims[1])
        value, weights = self._factors(x, self._weights(self._size(34), channels, kernel, kernel))
        return Integers(graph.deconv(value, weights, algorithm="direct", **window), _sum_bound(channels * kernel**2))

    def _pooled(self, x: Integers) -> Integers:
        kernel, window = self._window()
        return Integers(graph.pool(x.value, "max", kernel, **window), x.bound)

    def _int8_conv(self, x: Integers) -> Integers:
        kernel = self._draw.pick([1, 3])
        value, weights = self._bytes_and_weights(x, self._size(66), int(x.value.dims[1]), kernel, kernel)
        dst = pl.MemoryDesc((value.dims[0], weights.dims[0], *value.dims[2:]), "s32")
        op = pl.ConvForward(value.desc, weights.desc, dst=dst, padding=kernel // 2)
        return self._low_bits(graph.apply(op, src=value, weights=weights)["dst"])

    # Outputs

    def _declare_outputs(self) -> None:
        last = self._values[-1]
        self.graph.output("last", last.value)
        if self._draw.chance(0.4):
            self.graph.output("earlier", self._draw.pick(self._values).value)
        if self._draw.chance(0.6):
            ending = self._image_ending if self._is_image else self._token_ending
            self.graph.output("rounded", ending(self._small(last)))
            self.rounded_outputs.add("rounded")

    def _token_ending(self, x: Value) -> Value:
        width = int(x.dims[-1])
        ending = self._draw.pick(["softmax", "attention", "norm", "gate"])
        if ending == "softmax":
            return graph.softmax(x * 0.25, self._draw.integer(1, 2))
        if ending == "attention":
            head = x[:, None] * 0.125
            return graph.attention(head, head, head, causal=self._draw.chance(0.5))
        if ending == "gate":
            prepared = graph.eltwise(x, "swish", 1) * x
        else:
            norm = self._draw.pick([graph.rms_norm, graph.layer_norm])
            prepared = norm(x, self._weights(width))
        return graph.linear(prepared, self._quantized_weights(self._size(130), width))

    def _image_ending(self, x: Value) -> Value:
        channels = int(x.dims[1])
        ending = self._draw.pick(["winograd", "norm", "mean"])
        if ending == "norm":
            return graph.eltwise(graph.group_norm(x, 1, self._weights(channels)), "gelu_erf")
        if ending == "mean":
            return x.mean([2, 3])
        return graph.relu(graph.conv(x, self._weights(self._size(66), channels, 3, 3), padding=1))


def _sum_bound(terms: int) -> int:
    """Bound a sum of products of small values and weights, with a bias, after it is rounded to any float."""
    return 4 * LARGEST_FACTOR * (terms + 1)
