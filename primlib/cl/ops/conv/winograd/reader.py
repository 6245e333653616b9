"""How a CPU's kernel walks over an image's tiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from primlib.cl.cores.gemm_cpu.blocking import LINE
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.index import ceil_div
from primlib.cl.plan import Tensor


@dataclass(frozen=True)
class Reader:
    """Transforms tiles of `tensor` into `name`, an array by span of channels, position, tile and channel."""

    name: str
    tensor: Tensor
    matrices: Sequence[np.ndarray] = field(compare=False)  # down and across; the plan's tiling decides them
    before: tuple[int, ...]  # how far a tile starts ahead of its first output
    span: int


def is_planar(tensor: Tensor) -> bool:
    """Whether a row's pixels lie side by side, so that vectors of channels come from transposes."""
    return inner_dim(tensor.desc) == 3 and tensor.desc.offset([0, 0, 0, 1]) == 1 and not tensor.desc.is_blocked


def sweep(tensor: Tensor, lanes: int) -> int:
    """The vectors of channels to take for each tile before the next, so that memory is walked in order."""
    desc = tensor.desc
    if inner_dim(desc) == 1 and not desc.is_blocked:
        return ceil_div(desc.dims[1], lanes)
    return 1 if tensor.writes else max(1, LINE // lanes)  # transformed tiles are written in whole lines
