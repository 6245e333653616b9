"""Seeded random programs, each built side by side with PyTorch's version of it."""

import random

import numpy as np
import torch
from torch.nn import functional as F

from primlib import graph


class Twins:
    """`pool` holds pairs of a value and the tensor that it should equal. Dims of 0 and scalars are among them."""

    def __init__(self, seed, length=14):
        self.rng, self.graph, self.arrays, self.pool = random.Random(seed), graph.Graph(), {}, []
        self.numbers = np.random.default_rng(seed)
        dims = [self.rng.choice([1, 2, 3, 4] * 8 + [0]) for _ in range(self.rng.randint(0, 4))]
        self.leaves = [self.leaf(dims), self.leaf(dims)]
        for _ in range(length):
            x, t = self.rng.choice(self.pool[-2:] if self.rng.random() < 0.7 else self.pool)
            steps = [self.unary, self.binary, self.binary, self.view, self.view, self.copy, self.reduction]
            steps += [self.product, self.written_out] * (x.ndim > 1) + [self.image] * (x.ndim == 4 and x.size > 0)
            y, u = self.rng.choice(steps if x.ndim else steps[:3])(x, t)
            assert y.dims == u.shape
            self.pool += [(y, u)] * (y.size < 2000 and y.ndim < 6 and bool((u.abs() < 30).all()))

    def leaf(self, dims):
        name, array = f"x{len(self.arrays)}", self.numbers.normal(size=dims).astype("f4")
        self.arrays[name] = array
        self.pool.append((self.graph.input(name, dims), torch.tensor(array, dtype=torch.float64, requires_grad=True)))
        return self.pool[-1]

    def weights(self, dims):
        """A constant, or one more leaf."""
        if self.rng.random() < 0.5:
            self.leaves.append(self.leaf(dims))
            return self.leaves[-1]
        array = self.numbers.normal(size=dims).astype("f4")
        return self.graph.constant(array), torch.tensor(array, dtype=torch.float64)

    def other(self, x):
        """Something that broadcasts to x."""
        fits = [
            p
            for p in self.pool
            if p[0].ndim <= x.ndim and all(a in (1, b) for a, b in zip(p[0].dims[::-1], x.dims[::-1]))
        ]
        dims = [self.rng.choice([1, size]) for size in x.dims[self.rng.randint(0, x.ndim) :]]
        return self.rng.choice(fits) if fits and self.rng.random() < 0.7 else self.weights(dims)

    def index(self, x):
        """One that PyTorch takes too."""
        choices = ([slice(None), slice(n // 2, None), slice(None, None, 2), *[-1] * (n > 0)] for n in x.dims)
        return tuple(map(self.rng.choice, choices))

    def either(self, *pairs):
        ours, theirs = self.rng.choice(pairs)
        return ours(), theirs()

    def unary(self, x, t):
        return self.either(
            (lambda: graph.sin(x), t.sin),
            (lambda: graph.eltwise(x, "tanh"), t.tanh),
            (lambda: graph.eltwise(x, "gelu_erf"), lambda: F.gelu(t)),
            (lambda: graph.relu(x - 0.1), lambda: F.relu(t - 0.1)),
            (lambda: graph.copy(x), t.clone),
            (lambda: x**2 / 3, lambda: t**2 / 3),
            (lambda: x[None], lambda: t[None]),
        )

    def binary(self, x, t):
        y, u = self.other(x)
        return self.either(
            (lambda: x + y, lambda: t + u),
            (lambda: y - x, lambda: u - t),
            (lambda: x * y, lambda: t * u),
            (lambda: x / (y * y + 1), lambda: t / (u * u + 1)),
            (lambda: graph.where(y > 0.123, x, y), lambda: torch.where(u > 0.123, t, u)),
            (lambda: graph.broadcast(y, x.dims), lambda: u.expand(t.shape)),
        )

    def view(self, x, t):
        order, index = self.rng.sample(range(x.ndim), x.ndim), self.index(x)
        dims = self.rng.choice([[x.size], x.dims[::-1], [1, *x.dims]])
        return self.either(
            (lambda: x.transpose(order), lambda: t.permute(order)),
            (lambda: x.reshape(dims), lambda: t.reshape(dims)),
            (lambda: x[index], lambda: t[index]),
        )

    def copy(self, x, t):
        axis, index, updated = self.rng.randrange(x.ndim), self.index(x), t.clone()
        patch, updated[index] = self.other(x[index])
        taken = self.numbers.integers(0, max(1, x.dims[axis]), 3 * bool(x.dims[axis]))
        return self.either(
            (lambda: graph.update(x, index, patch), lambda: updated),
            (lambda: graph.concat([x, -x, x], axis), lambda: torch.cat([t, -t, t], axis)),
            (lambda: graph.flip(x, axis), lambda: t.flip(axis)),
            (lambda: graph.gather(x, taken, axis), lambda: t.index_select(axis, torch.tensor(taken))),
            (lambda: graph.pad(x, [0] * (x.ndim - 1) + [(2, 1)]), lambda: F.pad(t, (2, 1))),
        )

    def reduction(self, x, t):
        axes, keep = self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)), self.rng.random() < 0.5
        return self.either(
            (lambda: x.sum(axes, keep), lambda: t.sum(axes, keep)),
            (lambda: x.mean(axes, keep), lambda: t.mean(axes, keep)),
            (lambda: graph.softmax(x, axes[0]), lambda: t.softmax(axes[0])),
            (lambda: graph.log_softmax(x, axes[0]), lambda: t.log_softmax(axes[0])),
        )

    def product(self, x, t):
        (w, v), swap = self.weights([x.dims[-1], 3]), [*range(x.ndim - 2), -1, -2]
        return self.either(
            (lambda: x @ w, lambda: t @ v),
            (lambda: x @ w[:, 0], lambda: t @ v[:, 0]),
            (lambda: w.T @ x.transpose(swap), lambda: v.T @ t.mT),
        )

    def written_out(self, x, t):
        """What the patterns look for."""
        scores, centred = x @ x.transpose([*range(x.ndim - 2), -1, -2]), x - x.mean(-1, keepdims=True)
        mask, added = self.other(scores)
        return self.either(
            (lambda: graph.softmax(scores / 4 + mask) @ x, lambda: (t @ t.mT / 4 + added).softmax(-1) @ t),
            (
                lambda: centred / graph.sqrt((centred**2).mean(-1, keepdims=True) + 0.5),
                lambda: F.layer_norm(t, t.shape[-1:], eps=0.5),
            ),
        )

    def image(self, x, t):
        (w, v), (b, c) = self.weights([3, x.dims[1], 3, 3]), self.weights([3])
        y, u = graph.conv(x, w * 0.25, padding=1), F.conv2d(t, v * 0.25, padding=1)
        mean, variance = np.float32([[1, 0, -1], [1, 2, 3]])
        statistics = torch.tensor(np.float64([mean, variance]))
        return self.either(
            (lambda: graph.batch_norm(y, mean, variance, b), lambda: F.batch_norm(u, *statistics, c)),
            (lambda: graph.pool(y, "avg_include_padding", 3, padding=1), lambda: F.avg_pool2d(F.pad(u, [1] * 4), 3, 1)),
        )

    def outputs(self):
        """Declares some values, a leaf and the gradients as outputs, and returns what they should be."""
        pairs = [self.pool[-1], *self.rng.choices(self.pool, k=2)]
        if self.rng.random() < 0.6:
            loss = sum(graph.sin(x).sum() for x, _ in pairs), sum(t.sin().sum() for _, t in pairs)
            values, tensors = zip(*self.leaves)
            wanted = torch.autograd.grad(loss[1] + 0 * tensors[0].sum(), tensors, materialize_grads=True)
            pairs += zip(graph.gradients(loss[0], values), wanted)
        for number, (value, _) in enumerate(pairs):
            self.graph.output(f"y{number}", value)
        return {f"y{number}": tensor.detach().numpy() for number, (_, tensor) in enumerate(pairs)}
