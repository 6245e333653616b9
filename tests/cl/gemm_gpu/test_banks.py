"""The contraction core's accesses to local memory, on a model of 32 banks of 4 bytes."""

import itertools

import pytest

import primlib as pl
from primlib.cl.index import var
from primlib.cl.profiles import profile_engine
from tests.cl.plans import variants


def kernels(dtype, fpmath, layout, size=1024):
    desc = pl.MemoryDesc((size, size), dtype, layout)
    impl = "cl:matmul:tiled_gpu" if fpmath == "strict" else "cl:matmul:mma_gpu"
    found = variants(profile_engine("h100"), pl.Matmul(desc, desc), pl.Attr(fpmath=fpmath), impl=impl)
    every = (pd.chosen_plan.launches[0].plan for pd in found)
    return {kernel.tile: kernel for kernel in every if kernel.local_bytes}


def conflicts(offset, element_size, width):
    """The most distinct words in one bank, among the work-items that share a cycle: as many as move 128 bytes."""
    words = max(1, element_size * width // 4)
    starts = [offset.substitute(thread=i, member=i, warp=0).constant * element_size // 4 for i in range(32)]
    cycles = (starts[first : first + 32 // words] for first in range(0, 32, 32 // words))
    touched = ({start + word for start in cycle for word in range(words)} for cycle in cycles)
    return max(sum(word % 32 == bank for word in own) for own in touched for bank in range(32))


def test_the_model_sees_a_conflict():
    assert [conflicts(var("thread") * stride, 4, 1) for stride in (0, 1, 2, 32)] == [1, 1, 2, 32]


@pytest.mark.parametrize("layout", ["ab", "ba"])
@pytest.mark.parametrize("size", [1024, 1023])
def test_fma_tiles(layout, size):
    for tile, kernel in kernels("f32", "strict", layout, size).items():
        for side in kernel.operands:
            width = 1 if side.loader.along_k else side.loader.width
            stores = [conflicts(side.place(copy.row, copy.k), 4, width) for copy in side.loader.copies]
            assert max(*stores, conflicts(side.place(side.first_row, 0), 4, 4)) == 1, f"{side.name} of {tile}"


@pytest.mark.parametrize("layout", ["ab", "ba"])
@pytest.mark.parametrize("dtype", ["f16", "f32"])
def test_mma_tiles(dtype, layout):
    for tile, kernel in kernels(dtype, "tf32", layout).items():
        size = kernel.unit.element_size
        for side, part in itertools.product(kernel.operands, range(kernel.parts)):
            stores = [conflicts(side.place(copy.row, copy.k), size, side.loader.width) for copy in side.loader.copies]
            read = (side.line_of(0, part), 16 // size) if side.uses_ldmatrix else (side.word_of(1, 0, part)[0], 1)
            assert max(*stores, conflicts(read[0], size, read[1])) == 1, f"{side.name} of {tile}"
