"""Split-K on a GPU: several work-groups each sum a part of k into scratch, and a second kernel adds the parts."""

from __future__ import annotations

from dataclasses import dataclass, replace

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.contraction import BATCH, Contraction, M, N
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, argument, lanes, unravel, var
from primlib.cl.plan import Launch, Tensor, scalars_in
from primlib.dims import Dim
from primlib.layout import MemoryDesc

SPLIT = var("split")
VECTOR_OUTPUTS = 1024  # for each compute unit; with fewer outputs, vectors would leave too few work-items


@dataclass(frozen=True)
class PartialSums:
    """The scratch (batch, m, split, n) of one contraction, and what split_k.cl.mako needs to add it up."""

    problem: Contraction
    splits: int
    width: int  # how many neighbouring outputs one work-item of the second kernel finishes

    @staticmethod
    def of(problem: Contraction, splits: int, device: Device) -> PartialSums:
        sizes = problem.for_codegen
        has_many_outputs = sizes.batches * sizes.m * sizes.n >= VECTOR_OUTPUTS * device.compute_units
        return PartialSums(problem, splits, 4 if has_many_outputs and sizes.n % 4 == 0 else 1)

    @property
    def tensor(self) -> Tensor:
        problem = self.problem
        dtype = "s32" if problem.arithmetic.is_integer else "f32"
        desc = MemoryDesc((problem.batches, problem.m, self.splits, problem.n), dtype)
        if problem.varying:
            desc = desc.with_varying({0: None, 1: None, 2: None, 3: Dim("n", multiple_of=self.width)})
        return Tensor("partial", desc, scratch=0)

    def as_output_of(self, problem: Contraction) -> Contraction:
        """The contraction that the first kernel computes: the same sums, stored here without an epilogue."""
        epilogue = Epilogue(replace(self.tensor, writes=True))
        return replace(problem, epilogue=epilogue, coordinates=(BATCH, M, SPLIT, N))

    @property
    def walk(self) -> Walk:
        """The second kernel's work-items, over (batch, m, n)."""
        batches, m, n, width = self.problem.batches, self.problem.m, self.problem.n, self.width
        if not self.problem.varying:
            return Walk.over(MemoryDesc((batches, m, n)), width)
        sizes: list[Index | int] = [batches, argument("rows", m), argument("vectors", n // width)]
        batch, row, vector = unravel(var("item"), sizes)
        return Walk(width, batches * m * n // width, (batch, row, vector * width + lanes(width)), (), ())

    @property
    def offset(self) -> Index:
        """Where the work-item's sums of the part `split` lie."""
        batch, m, n = self.walk.coordinates
        return self.tensor.at([batch, m, SPLIT, n])

    @property
    def coordinates(self) -> tuple[Index, ...]:
        """Where the work-item's results go in the output."""
        batch, m, n = self.walk.coordinates
        return self.problem.coordinates_at(batch=batch, m=m, n=n)

    def adding_launch(self, device: Device) -> Launch:
        tensors = (self.tensor, *self.problem.epilogue.tensors)
        scalars = scalars_in(self.offset, *self.coordinates)
        return self.walk.launch("cores/gemm_gpu/split_k.cl.mako", self, tensors, device, scalars)
