"""Each limit is reached without complaint, and passed with an error that names it."""

import dataclasses
import functools

import numpy as np
import pytest

import primlib as pl
from primlib.expr import MAX_NODES
from primlib.op import MAX_TENSORS
from primlib.runtime import hostdata
from primlib.tags import MAX_BLOCKS
from tests.cl.handwritten import DESC, VALUES, copy_op, execute, install, launch, plan
from tests.support import run

M = pl.MemoryDesc
CPU = pl.Engine("cpu")


def chain(nodes):
    """A function whose formula has that many nodes, each on top of the last."""
    return lambda x: functools.reduce(lambda value, _: value + x, range(nodes - 1), x)


def test_the_deepest_formula_runs():
    pd = pl.PrimitiveDesc(CPU, pl.Map([M((1,))], formula=chain(MAX_NODES)))
    assert run(pd, src_0=[1])["dst"].tolist() == [MAX_NODES]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.Map([DESC], formula=chain(101)), "formula has 101 operations"),
        (lambda: pl.PostFormula(chain(101)), "function has 101 operations"),
        (lambda: pl.Attr([pl.PostFormula(chain(51))] * 2), "post_ops has 102 operations"),
        (lambda: pl.Semiring(lambda a, b: chain(101)(a), pl.expr.maximum, 0), "merge has 101 operations"),
    ],
)
def test_a_longer_formula_is_refused(monkeypatch, make, message):
    monkeypatch.setattr(pl.expr, "MAX_NODES", 100)
    with pytest.raises(pl.InvalidArgument, match=f"{message}.*the limit is 100"):
        make()


def test_the_number_of_tensors():
    assert pl.Concat([M((1, 1))] * (MAX_TENSORS - 1)).dst.dims == (1, MAX_TENSORS - 1)
    with pytest.raises(pl.InvalidArgument, match=f"Sum has {MAX_TENSORS + 1} tensors; the limit is {MAX_TENSORS}"):
        pl.Sum([DESC] * MAX_TENSORS)
    crowded = pl.PostFormula(pl.expr.variable("value"), **{f"x{i}": DESC for i in range(MAX_TENSORS + 1)})
    with pytest.raises(pl.InvalidArgument, match=f"attr has {MAX_TENSORS + 1} tensors"):
        pl.dispatch(CPU, copy_op(), pl.Attr([crowded]))


def test_too_large_a_result_is_named():
    with pytest.raises(pl.InvalidArgument, match=r"the inferred dst: .* limit of 2\^60 elements"):
        pl.Matmul(M((2**31, 1)), M((1, 2**31)))


def test_the_highest_rank_with_the_most_blocks():
    letters, values = "abcdefghijkl", np.arange(2**12, dtype="f4").reshape((2,) * 12)
    tag = letters.upper() + "".join(f"2{letter}" for letter in letters[::-1])
    memory = pl.Memory.from_numpy(values, CPU, M(values.shape, layout=tag))
    np.testing.assert_array_equal(memory.view(M(values.shape)).to_numpy(), values.T)
    with pytest.raises(pl.InvalidArgument, match=f"has 13 blocks; the limit is {MAX_BLOCKS}"):
        M(values.shape, layout=tag + "2a")
    with pytest.raises(pl.InvalidArgument, match=f"has rank {10**15}"):
        M(range(10**15))


def test_a_memory_past_the_devices_limit_is_refused_unallocated(cpu_family, monkeypatch):
    limit = cpu_family.backend.device.max_allocation
    monkeypatch.setattr("pyopencl.Buffer", None)
    huge = np.broadcast_to(np.uint8(0), (limit + 1,))
    for make in lambda: pl.Memory(M(huge.shape, "u8"), cpu_family), lambda: pl.Memory.from_numpy(huge, cpu_family):
        with pytest.raises(pl.OutOfMemory, match=f"{limit + 1} bytes exceed the {limit} "):
            make()


def test_a_copy_that_the_host_cannot_stage_is_refused(engine):
    desc = M((2**50,), strides=(0,))
    memory, message = pl.Memory(desc, engine), f"needs {2**52} bytes on the host, which has {hostdata.HOST_MEMORY}"
    for access in memory.to_numpy, lambda: memory.write(np.broadcast_to(1.0, desc.dims)):
        with pytest.raises(pl.OutOfMemory, match=message):
            access()


def test_the_reference_runs_out_of_memory_with_the_librarys_error():
    src = pl.Memory(M((2**50,), strides=(0,)), CPU)
    total = pl.Primitive(pl.PrimitiveDesc(CPU, pl.Reduction(src.desc, M((1,)))))
    with pytest.raises(pl.OutOfMemory, match="cpu:reduction:ref"):
        total.execute(pl.Stream(CPU), src=src, dst=pl.Memory(M((1,)), CPU))


def test_a_plan_whose_scratch_does_not_fit_gives_way_or_is_named(cpu_family, monkeypatch):
    backend, double = cpu_family.backend, "dst[i] = 2 * src[i];"
    monkeypatch.setattr(backend, "device", dataclasses.replace(backend.device, max_allocation=1000))
    install(monkeypatch, greedy=[plan(launch(double, scratch=1024))], frugal=[plan(double)])
    np.testing.assert_array_equal(execute(pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op()))), 2 * VALUES)
    with pytest.raises(pl.OutOfMemory, match="the scratch of greedy: 1280 bytes exceed the 1000 "):
        execute(pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op(), impl="greedy")))
