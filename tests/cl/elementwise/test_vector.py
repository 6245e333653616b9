import numpy as np
import pytest

import primlib as pl
from tests.cl.plans import variants
from tests.support import check, opencl_engine


def test_every_plan_with_a_tail_and_a_broadcast_operand(opencl):
    op = pl.EltwiseForward(pl.MemoryDesc((3, 7, 111)), algorithm="relu", alpha=0.5)
    attr = pl.Attr([pl.PostBinary("mul", pl.MemoryDesc((1, 7, 1))), pl.PostSum()])
    for pd in variants(opencl, op, attr, impl="cl:eltwise:vector"):
        check(pd)


def test_backward_on_a_misaligned_view(opencl):
    src = pl.MemoryDesc((5, 67), "bf16")
    check(pl.PrimitiveDesc(opencl, pl.EltwiseBackward(src, src, algorithm="abs"), impl="cl:eltwise:vector"), misalign=1)


def test_in_place(opencl):
    values = np.arange(-500, 501, dtype="f4")
    memory, stream = pl.Memory.from_numpy(values.copy(), opencl), pl.Stream(opencl)
    op = pl.EltwiseForward(memory.desc, algorithm="linear", alpha=2, beta=1)
    pl.Primitive(pl.PrimitiveDesc(opencl, op, impl="cl:eltwise:vector")).execute(stream, src=memory, dst=memory)
    np.testing.assert_array_equal(memory.to_numpy(), 2 * values + 1)


@pytest.mark.parametrize("layout", ["axb", "aBx8b"])
def test_reorder_converts(opencl, layout):
    op = pl.Reorder(pl.MemoryDesc((2, 12, 5), "f32", "axb"), pl.MemoryDesc((2, 12, 5), "f16", layout))
    check(pl.PrimitiveDesc(opencl, op, impl="cl:reorder:vector"), src=np.random.default_rng(0).normal(size=(2, 12, 5)))


def test_a_long_formula_on_16_bit_floats_takes_batches_of_vectors_and_then_the_rest():
    op = pl.EltwiseForward(pl.MemoryDesc((4096 + 6 * 16 + 5,), "f16"), algorithm="gelu_erf")
    pd = pl.PrimitiveDesc(opencl_engine("cpu"), op)
    assert "result3" in pd.sources[0]
    check(pd, rtol=1e-3, atol=1e-7)
