"""Data-parallel training over MPI. All ranks run one script on the same data, and each computes a part of a batch."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from primlib import nn
from primlib.cl.driver.opencl import distinct_gpus, usable_cores
from primlib.errors import Error, InvalidArgument, check_int
from primlib.graph.files import FilePath
from primlib.layout import MemoryDesc
from primlib.runtime import extras, settings
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory

__all__ = ["Trainer", "engine"]

MPI = extras.load("mpi4py.MPI", extra="mpi")
F32_BYTES = 4


def engine(comm: Any = MPI.COMM_WORLD) -> Engine:
    """This rank's engine. A machine's ranks take its GPUs in turn, or share its cores. PRIMLIB_ENGINE overrides."""
    local = comm.Split_type(MPI.COMM_TYPE_SHARED)
    rank = local.rank
    threads = max(1, min(usable_cores(), (os.cpu_count() or 1) // local.size))
    local.Free()
    gpus = distinct_gpus(threads)
    if gpus and not settings.engine_kind():
        return Engine("gpu", gpus[rank % len(gpus)])
    return Engine(threads=threads)


class DataParallelTrainer(nn.Trainer):
    """A trainer whose ranks each compute a part of every batch, and then average their gradients.

    A batch here is that of all ranks together, and the loss must be a mean over its samples.

    Rank 0's weights replace the others' at the start. Gradients are summed `bucket_bytes` at a time, each bucket while
    the next leaves the device. Batch norm sees a rank's own samples, and its running statistics are averaged.
    """

    def __init__(
        self, network: nn.Network, loss: Any, optimizer: Any, comm: Any = MPI.COMM_WORLD, *, bucket_bytes: int = 2**22
    ) -> None:
        super().__init__(network, loss, optimizer)
        self.comm = comm
        self._bucket_size = check_int("bucket_bytes", bucket_bytes, F32_BYTES) // F32_BYTES
        dims_by_rank = comm.allgather([memory.desc.dims for memory in network.tensors.values()])
        if any(dims != dims_by_rank[0] for dims in dims_by_rank):
            raise InvalidArgument("network has different tensors on different ranks; all must build the same model")
        network.seed = comm.bcast(network.seed)
        for memory in network.flat_parameters, *network.buffers.values():
            values = memory.to_numpy()
            comm.Bcast(values)
            memory.write(values)

    def save(self, path: FilePath) -> None:
        """Rank 0 writes the file, and every rank raises if that fails."""
        failure = None
        try:
            if self.comm.rank == 0:
                super().save(path)
        except (Error, OSError) as error:
            failure = error
        failure = self.comm.bcast(failure)
        if failure is not None:
            raise failure

    def _random_step(self) -> int:
        """Each rank gets a number of its own, or all ranks would drop the same units."""
        return self.steps * self.comm.size + self.comm.rank

    def _loss(self, x: np.ndarray, y: np.ndarray, dtype: str, training: bool) -> float:
        rank = self.comm.rank
        ranks = self.comm.size
        own = slice(len(x) * rank // ranks, len(x) * (rank + 1) // ranks)
        share = len(x[own]) / len(x)
        loss = super()._loss(x[own], y[own], dtype, training) if share else 0.0
        if training:
            self._average([*self._buckets(), *self.network.buffers.values()], share)
        return self.comm.allreduce(loss * share)

    def _buckets(self) -> list[Memory]:
        """The gradients, as views of at most `bucket_bytes` each."""
        total = self.flat_gradients.desc.size
        buckets = []
        for start in range(0, total, self._bucket_size):
            desc = MemoryDesc((min(self._bucket_size, total - start),))
            buckets.append(self.flat_gradients.view(desc, start * F32_BYTES))
        return buckets

    def _average(self, memories: list[Memory], share: float) -> None:
        """Replace each memory by its mean over the ranks, in which this rank has the weight `share`."""
        pending = []
        for memory in memories:
            values = memory.to_numpy() * np.float32(share) if share else np.zeros(memory.desc.dims, np.float32)
            pending.append((memory, values, self.comm.Iallreduce(MPI.IN_PLACE, values)))
        for memory, values, request in pending:
            request.Wait()
            memory.write(values)


Trainer = DataParallelTrainer
