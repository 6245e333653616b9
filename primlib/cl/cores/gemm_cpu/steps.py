"""How the register tile walks over its factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from primlib.cl.cores.gemm_cpu.arithmetic import Arithmetic
from primlib.cl.cores.gemm_cpu.axes import Loop

MAX_UNROLLED = 25  # steps


@dataclass(frozen=True)
class Steps:
    """By default, floats along contiguous rows and down a dense panel."""

    arithmetic: Arithmetic = Arithmetic()  # noqa: RUF009
    stride: int = 1  # in the rows, of the outermost loop, whose size is an argument
    inner: Sequence[Loop] = ()  # the loops inside it, innermost first
    rows: Sequence[int] = ()  # if given, each row's offset from the first, which alone has a pointer
    right_pitch: int = 0  # between the steps of a panel, if that is not its width
    next_rows: int = 0  # more rows, which are only prefetched
    flags: int = 0  # if not 0, a term is skipped unless the element this far after it is set

    def pointers(self, rows: int) -> list[str]:
        return [f"left{r}" for r in range(1 if self.rows else rows)]

    def element(self, row: int, at: str, offset: int) -> str:
        return f"left0[{at} + {offset + self.rows[row]}]" if self.rows else f"left{row}[{at} + {offset}]"

    @cached_property
    def offsets(self) -> list[int]:
        """In the rows, of the steps of the unrolled loops."""
        offsets = [0]
        for size, stride in self.inner[: self._unrolled]:
            offsets = [step * stride + offset for step in range(size) for offset in offsets]
        return offsets

    @property
    def loops(self) -> list[tuple[int | str, int]]:
        """The size and stride of each remaining loop, outermost first."""
        return [("depth", self.stride), *reversed(self.inner[self._unrolled :])]

    @property
    def _unrolled(self) -> int:
        sizes = [loop.size for loop in self.inner]
        return max(count for count in range(len(sizes) + 1) if math.prod(sizes[:count]) <= MAX_UNROLLED)
