"""Giving a program the CPU memory of its last results again, once nothing else holds it.

A training step allocates the same activations and gradients each time. At the same addresses they cost no page faults,
and no kernel needs new arguments.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from primlib.interop.torch.aten.types import torch


class NewTensor(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    def on_cpu(self) -> Any:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")


class _Spare:
    """A result that the program holds too."""

    def __init__(self, wanted: NewTensor) -> None:
        self.tensor = wanted.on_cpu()
        self._address = self.tensor.data_ptr()

    def is_free(self) -> bool:
        """Whether no other tensor lies in the storage, and nobody has resized it or moved it to shared memory."""
        holders = torch._C._storage_Use_Count(torch._C._storage_address(self.tensor))
        return holders == 1 and self.tensor.data_ptr() == self._address


class _LastRun(NamedTuple):
    number: int
    wanted: Sequence[NewTensor]
    spares: list[_Spare]


class Recycler:
    """Allocates the results of all the programs of one engine. One thread at a time may use it."""

    def __init__(self) -> None:
        self._runs = 0
        self._last = weakref.WeakKeyDictionary[Any, _LastRun]()  # by program

    def results(self, program: Any, wanted: Sequence[NewTensor], recycles: bool) -> list[Any]:
        """Tensors for one run. With `recycles`, they are kept once the program has run twice at the same sizes."""
        last = self._last.get(program)
        if last is not None:
            self._forget_runs_before(last.number)
        spares = []
        if recycles and last is not None and last.wanted is wanted:
            old: Sequence[_Spare | None] = last.spares or [None] * len(wanted)
            spares = [spare if spare and spare.is_free() else _Spare(new) for spare, new in zip(old, wanted)]
        self._runs += 1
        self._last[program] = _LastRun(self._runs, wanted, spares)
        return [spare.tensor.data for spare in spares] or [new.on_cpu() for new in wanted]

    def _forget_runs_before(self, number: int) -> None:
        """A program that has not run while another ran twice has left the loop, and lets its memory go."""
        for program in [program for program, run in self._last.items() if run.number < number]:
            del self._last[program]
