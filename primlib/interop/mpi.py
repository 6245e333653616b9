"""Data-parallel training over MPI. All ranks run one script on the same data, and each computes a part of a batch."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from primlib import nn
from primlib.cl.driver.opencl import describe, find_devices, usable_cores
from primlib.errors import Error, InvalidArgument, check_int
from primlib.graph.files import FilePath
from primlib.layout import MemoryDesc
from primlib.runtime import extras
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

__all__ = ["Trainer", "engine"]

MPI = extras.load("mpi4py.MPI", extra="mpi")


def engine(comm: Any = MPI.COMM_WORLD) -> Engine:
    """The ranks of one machine take its GPUs in turn, or share its cores. PRIMLIB_ENGINE overrides that."""
    local = comm.Split_type(MPI.COMM_TYPE_SHARED)
    rank, threads = local.rank, max(1, min(usable_cores(), (os.cpu_count() or 1) // local.size))
    local.Free()
    gpus = sum(not describe(handle).is_cpu for handle in find_devices(threads))
    return Engine("gpu", rank % gpus) if gpus and not os.environ.get("PRIMLIB_ENGINE") else Engine(threads=threads)


class Trainer(nn.Trainer):
    """A batch here is that of all ranks together, and the loss must be a mean over its samples.

    Rank 0's weights replace the others' at the start. Gradients are summed `bucket_bytes` at a time, each bucket while
    the next leaves the device. Batch norm sees a rank's own samples, and its running statistics are averaged.
    """

    def __init__(
        self, network: nn.Network, loss: Any, optimizer: Any, comm: Any = MPI.COMM_WORLD, *, bucket_bytes: int = 2**22
    ) -> None:
        super().__init__(network, loss, optimizer)
        self.comm, self._bucket = comm, check_int("bucket_bytes", bucket_bytes, 4) // 4
        sizes = comm.allgather([memory.desc.dims for memory in network._tensors.values()])
        if any(own != sizes[0] for own in sizes):
            raise InvalidArgument("network has different tensors on different ranks; all must build the same model")
        network.seed = comm.bcast(network.seed)
        for memory in network.flat_parameters, *network.buffers.values():
            comm.Bcast(values := memory.to_numpy())
            memory.write(values)

    def save(self, path: FilePath) -> None:
        """Rank 0 writes the file, and every rank raises if that fails."""
        failure = None
        try:
            if self.comm.rank == 0:
                super().save(path)
        except (Error, OSError) as error:
            failure = error
        if failure := self.comm.bcast(failure):
            raise failure

    def _draw(self) -> int:
        """Or all ranks would drop the same units."""
        return self.steps * self.comm.size + self.comm.rank

    def _loss(self, x: np.ndarray, y: np.ndarray, dtype: str, training: bool) -> float:
        rank, ranks = self.comm.rank, self.comm.size
        own = slice(len(x) * rank // ranks, len(x) * (rank + 1) // ranks)
        share = len(x[own]) / len(x)
        loss = super()._loss(x[own], y[own], dtype, training) if share else 0.0
        if training:
            self._average([*self._buckets(), *self.network.buffers.values()], share)
        return self.comm.allreduce(loss * share)

    def _buckets(self) -> list[Memory]:
        flat, size = self.flat_gradients, self.flat_gradients.desc.size
        starts = range(0, size, self._bucket)
        return [flat.view(MemoryDesc((min(self._bucket, size - start),)), 4 * start) for start in starts]

    def _average(self, memories: list[Memory], share: float) -> None:
        pending = []
        for memory in memories:
            values = memory.to_numpy() * np.float32(share) if share else np.zeros(memory.desc.dims, np.float32)
            pending.append((memory, values, self.comm.Iallreduce(MPI.IN_PLACE, values)))
        for memory, values, request in pending:
            request.Wait()
            memory.write(values)
