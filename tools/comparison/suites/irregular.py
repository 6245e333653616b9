"""Products whose structure is data: the experts of a mixture, and sparse matrices."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse
import torch

import primlib as pl
from tools.comparison.sides import Side, primlib_side, random_inputs
from tools.comparison.suite import Contest, Problem, Suite

# The experts, how many of them a token takes, and the K and N of one projection.
MIXTURES = {"granite-1b": (32, 8, 1024, 512), "qwen3-30b": (128, 8, 768, 2048), "8 experts": (8, 2, 2048, 2816)}
TOKENS = (1, 32, 512)
WEIGHTS = {"packed": "any", "row-major": "abc", "transposed": "acb"}
SPARSE_SHAPES = ((4096, 4096, 1), (4096, 4096, 16), (4096, 4096, 64), (2048, 2048, 512), (768, 3072, 128))  # M, K, N
DENSITIES = (0.01, 0.1)


def experts(mixture: tuple[int, int, int, int], tokens: int, layout: str, engine: pl.Engine) -> Contest:
    """Each token picks its experts at random. Against packed weights, PyTorch has the faster of both plain layouts."""
    groups, chosen, k, n = mixture
    rng = np.random.default_rng(0)
    picks = [rng.choice(groups, chosen, replace=False) for _ in range(tokens)]
    sizes = np.bincount(np.concatenate(picks), minlength=groups)
    weights = pl.MemoryDesc((groups, k, n), "f32", layout)
    op = pl.GroupedMatmul(pl.MemoryDesc((tokens * chosen, k)), weights, pl.MemoryDesc((groups,), "s32"))
    inputs = random_inputs(op) | {"sizes": sizes}

    def loop(name: str, matrices: torch.Tensor) -> Side:
        dst = torch.empty(op.dst.dims)
        src = torch.from_numpy(inputs["src"]).clone()
        products = zip(src.split(sizes.tolist()), matrices, dst.split(sizes.tolist()))
        calls = [partial(torch.mm, a, b, out=c) for a, b, c in products if len(a)]
        return Side(name, lambda: [call() for call in calls], output=lambda _: dst)

    peers = []
    if layout != "acb":
        peers.append(loop("PyTorch", torch.from_numpy(inputs["weights"]).clone()))
    if layout != "abc":
        peers.append(loop("PyTorch, transposed", torch.from_numpy(inputs["weights"]).mT.contiguous().mT))
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), peers)


def csr_times_dense(shape: tuple[int, int, int], density: float, engine: pl.Engine) -> Contest:
    m, k, n = shape
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.csr_array(rng.standard_normal((m, k), np.float32) * (rng.random((m, k)) < density))
    dense = torch.from_numpy(rng.standard_normal((k, n), np.float32)).clone()
    inputs = {"src": matrix.data, "weights": dense.numpy(), "rows": matrix.indptr, "columns": matrix.indices}
    types = {"src": "f32", "weights": "f32", "rows": "s32", "columns": "s32"}
    descs = [pl.MemoryDesc(array.shape, types[name]) for name, array in inputs.items()]
    op = pl.SparseMatmul(*descs, dst=pl.MemoryDesc((m, n)))  # type: ignore[misc]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that sparse tensors are in beta
        tensor = torch.sparse_csr_tensor(*map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data)), (m, k))
    dst = torch.zeros(m, n)
    peers = [
        Side("SciPy", lambda: matrix @ inputs["weights"]),
        Side("PyTorch", partial(torch.addmm, dst, tensor, dense, beta=0, out=dst)),
    ]
    if n == 1:
        peers.append(Side("PyTorch's mv", partial(torch.mv, tensor, dense[:, 0]), output=lambda y: y[:, None]))
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), peers)


def _grouped_problems(layout: str) -> Iterator[Problem]:
    for name, mixture in MIXTURES.items():
        _, chosen, k, n = mixture
        for tokens in TOKENS:
            contest = partial(experts, mixture, tokens, layout)
            yield Problem(f"{name}, batch {tokens}", contest, flops=2 * tokens * chosen * k * n)


def _sparse_problems(density: float) -> Iterator[Problem]:
    for m, k, n in SPARSE_SHAPES:
        contest = partial(csr_times_dense, (m, k, n), density)
        yield Problem(f"{m}x{k}:{k}x{n}", contest, flops=round(2 * m * k * n * density))


SUITES = [
    Suite(
        f"grouped-{name}",
        f"Grouped matmul, {name} weights",
        "a loop of PyTorch's matmuls",
        partial(_grouped_problems, layout),
        position=57,
    )
    for name, layout in WEIGHTS.items()
]
SUITES += [
    Suite(
        f"sparse-{round(100 * density)}",
        f"CSR times dense, {density:.0%} density",
        "SciPy or PyTorch",
        partial(_sparse_problems, density),
        position=58,
    )
    for density in DENSITIES
]
