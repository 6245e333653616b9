"""The sides of a contest. Each is set up to run one problem, on the same values as the others."""

from __future__ import annotations

import ctypes
import os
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
    """One library's way to run a problem."""

    name: str
    start: Callable[[], Any]  # begins one run, and may return before it ends
    finish: Callable[[], Any] = lambda: None  # waits for the runs that were started
    output: Callable[[Any], Any] = lambda result: result  # makes an array, or a tuple, of what `start` returned
    tolerance: float = 2e-5  # as a share of each output's largest magnitude
    detail: str = ""  # printed after the name, such as the implementation

    def results(self) -> list[np.ndarray]:
        """Run once, and return the outputs as f32."""
        result = self.start()
        self.finish()
        outputs = self.output(result)
        return [_as_floats(output) for output in (outputs if isinstance(outputs, tuple) else [outputs])]

    def agrees_with(self, expected: Sequence[np.ndarray]) -> bool:
        results = self.results()
        if [got.shape for got in results] != [want.shape for want in expected]:
            return False
        return all(abs(got - want).max() <= self.tolerance * abs(want).max() for got, want in zip(results, expected))


def _as_floats(output: Any) -> np.ndarray:
    return output.detach().float().numpy() if isinstance(output, torch.Tensor) else np.asarray(output, np.float32)


def prepare_peers(threads: int) -> None:
    """Set PyTorch's threads. It allocates an output on each call, so also keep freed memory, which spares it faults."""
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def with_caches_in(folder: str) -> dict[str, str]:
    """Return the environment for a process that finds no compiled kernel outside the folder."""
    own = {name: value for name, value in os.environ.items() if name not in ("POCL_CACHE_DIR", "POCL_KERNEL_CACHE")}
    return own | {"PRIMLIB_CACHE_DIR": folder}


def random_inputs(op: Op) -> Arrays:
    """Draw normally distributed f32 values for each input."""
    rng = np.random.default_rng(0)
    outputs = [output.name for output in op.outputs]
    return {name: rng.standard_normal(desc.dims, np.float32) for name, desc in op.descs.items() if name not in outputs}


def tensors(inputs: Arrays) -> dict[str, Any]:
    """Copy the arrays for PyTorch, into memory that it has aligned."""
    return {name: torch.from_numpy(array).clone() for name, array in inputs.items()}


def blocked(image: torch.Tensor) -> torch.Tensor:
    """Return the image in the layout that oneDNN's convolutions leave, by running one that changes nothing."""
    image = image.contiguous()
    channels = image.shape[1]
    identity = torch.eye(channels).reshape(channels, channels, *[1] * (image.ndim - 2))
    convolve = torch.conv2d if image.ndim == 4 else torch.conv3d
    return convolve(image.to_mkldnn(), identity) if channels > 3 else image.to_mkldnn()


def primlib_side(pd: pl.PrimitiveDesc, inputs: Arrays, tolerance: float = Side.tolerance) -> Side:
    """Make primlib's side. Its results are the op's outputs in their declared order, without a workspace."""
    outputs = [output.name for output in pd.op.outputs if output.name != "workspace"]
    return memories_side(pd, load(pd, inputs), outputs, tolerance)


def memories_side(
    pd: pl.PrimitiveDesc, memories: dict[str, pl.Memory], outputs: Sequence[str], tolerance: float
) -> Side:
    """Make primlib's side on memories that exist already."""
    primitive = pl.Primitive(pd)
    stream = pl.Stream(pd.engine)
    return Side(
        "primlib",
        start=lambda: primitive.execute(stream, **memories),
        finish=stream.wait,
        output=lambda _: tuple(memories[name].to_numpy() for name in outputs),
        tolerance=tolerance,
        detail=f"{pd.impl_name} {pd.plan.label}".strip(),
    )


def torch_window(op: pl.ConvForward) -> tuple[list[int], list[int], list[int]]:
    """Return a convolution's padding, strides and dilation for PyTorch.

    PyTorch pads both ends of an axis alike. Where that gives another output size, the check of the result fails.
    """
    return [axis.before for axis in op.axes], [axis.stride for axis in op.axes], [axis.dilation for axis in op.axes]
