"""Matmul on the arrays as users hold them, against the faster of NumPy and PyTorch. Nobody packs ahead of the call."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import primlib as pl
from tools.comparison.sides import Side, primlib_side, random_inputs
from tools.comparison.suite import Contest, Problem, Suite, bench_problems

# Each shape with the ways to store its factors. A letter for each factor: T if it is stored by columns, else N.
SHAPES = {
    **{f"{size}x{size}:{size}x{size}": ["NN"] for size in (64, 128, 256, 512, 2048, 4096)},
    "1024x1024:1024x1024": ["NN", "NT", "TN", "TT"],
    **{f"{rows}x1024:1024x4096": ["NN", "NT"] for rows in (1, 2, 4, 8, 16)},
    "64x64x64:64x64x64": ["NN"],
    "8x256x256:8x256x256": ["NN", "NT", "TN", "TT"],
}


def against_blas(transposes: str, op: pl.Matmul, engine: pl.Engine) -> Contest:
    inputs = random_inputs(op)
    factors = []
    descs = {"dst": pl.MemoryDesc(op.dst.dims)}
    for name, letter in zip(("src", "weights"), transposes):
        tensor = torch.from_numpy(inputs[name])
        factors.append(tensor.mT.contiguous().mT if letter == "T" else tensor.clone())  # a clone is aligned
        descs[name] = pl.MemoryDesc(tuple(tensor.shape), strides=factors[-1].stride())
    ours = primlib_side(pl.PrimitiveDesc(engine, dataclasses.replace(op, **descs)), inputs)  # type: ignore[arg-type]
    arrays = [factor.numpy() for factor in factors]
    dst = torch.empty(op.dst.dims)
    peers = [
        Side("NumPy", partial(np.matmul, *arrays, out=dst.clone().numpy())),
        Side("PyTorch", partial(torch.matmul, *factors, out=dst)),
    ]
    return Contest(ours, peers)


def _problems() -> Iterator[Problem]:
    for shape, forms in SHAPES.items():
        for transposes in forms:
            [problem] = bench_problems(["--matmul", shape], partial(against_blas, transposes))
            yield dataclasses.replace(problem, name=f"{problem.name} {transposes}")
    yield from bench_problems(["--matmul", "--batch=bert"], partial(against_blas, "NN"))


SUITES = [Suite("matmul", "Matmul", "NumPy or PyTorch", _problems, position=55)]
