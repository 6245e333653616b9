"""The contestants: each is set up to run one problem, on the same values as the others."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import primlib as pl
from primlib.bench.check.data import Arrays
from primlib.bench.check.reference import load
from primlib.op import Op

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Side:
    name: str
    start: Callable[[], Any]
    finish: Callable[[], Any] = lambda: None  # waits for the runs that were started
    output: Callable[[Any], Any] = lambda result: result  # from what `start` returned: an array, or a tuple of them
    tolerance: float = 2e-5  # of each output's largest magnitude
    detail: str = ""  # such as the implementation

    def results(self) -> list[np.ndarray]:
        result = self.start()
        self.finish()
        outputs = self.output(result)
        return [_as_floats(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    def agrees_with(self, expected: Sequence[np.ndarray]) -> bool:
        results = self.results()
        return [got.shape for got in results] == [want.shape for want in expected] and all(
            abs(got - want).max() <= self.tolerance * abs(want).max() for got, want in zip(results, expected)
        )


def _as_floats(output: Any) -> np.ndarray:
    return output.detach().float().numpy() if isinstance(output, torch.Tensor) else np.asarray(output, np.float32)


def prepare_peers(threads: int) -> None:
    """PyTorch allocates an output on each call. Keep freed memory, so that it meets no page faults."""
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def random_inputs(op: Op) -> Arrays:
    """Normally distributed f32 values for each input."""
    rng, outputs = np.random.default_rng(0), [output.name for output in op.outputs]
    return {name: rng.standard_normal(desc.dims, np.float32) for name, desc in op.descs.items() if name not in outputs}


def tensors(inputs: Arrays) -> dict[str, Any]:
    """The arrays for PyTorch. A clone is aligned."""
    return {name: torch.from_numpy(array).clone() for name, array in inputs.items()}


def primlib_side(pd: pl.PrimitiveDesc, inputs: Arrays, tolerance: float = Side.tolerance) -> Side:
    """Its results are the op's outputs in their declared order, without a workspace."""
    outputs = [output.name for output in pd.op.outputs if output.name != "workspace"]
    return memories_side(pd, load(pd, inputs), outputs, tolerance)


def memories_side(
    pd: pl.PrimitiveDesc, memories: dict[str, pl.Memory], outputs: Sequence[str], tolerance: float
) -> Side:
    primitive, stream = pl.Primitive(pd), pl.Stream(pd.engine)
    return Side(
        "primlib",
        lambda: primitive.execute(stream, **memories),
        stream.wait,
        lambda _: tuple(memories[name].to_numpy() for name in outputs),
        tolerance,
        f"{pd.impl_name} {getattr(pd._plan, 'label', '')}".strip(),
    )
