import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl.calls import KernelCall
from primlib.cl.driver import compiler, dry_run, outlining
from primlib.cl.driver.opencl import cl
from tests.cl.handwritten import DESC, SIZE, VALUES, copy_op, execute, install, launch, plan

REVERSE = "if (i == 0) return;\ndst[get_num_groups(0) - 1 - get_group_id(0)] = src[i] + get_local_id(0);"


def call_of(body, group=1):
    return KernelCall.of(launch(body, group=group, grid=SIZE // group), aligned=False)


@pytest.mark.parametrize(
    "call",
    [call_of(REVERSE, group=2), call_of("local float t[4];"), call_of("barrier(CLK_GLOBAL_MEM_FENCE);")],
    ids=["a larger group", "local memory", "a barrier"],
)
def test_a_body_that_needs_its_kernel_stays_there(call):
    assert outlining.outlined(call) == call.source


def test_an_outlined_kernel_computes_the_same_and_its_dry_run_computes_nothing(pocl, monkeypatch):
    backend = pocl.backend
    monkeypatch.setattr(backend, "compiler", compiler.Compiler(backend.context, backend.handle))
    monkeypatch.setattr(backend.compiler._disk, "load", lambda key: None)
    install(monkeypatch, only=[plan(launch(REVERSE, group=1, grid=SIZE))])
    reversing = pl.Primitive(pl.PrimitiveDesc(pocl, copy_op()))
    assert_array_equal(execute(reversing), [*VALUES[:0:-1], 1])

    [kernel] = reversing.executable._kernels
    built = kernel.program.built().handle
    assert outlining.BODY in built.get_info(cl.program_info.SOURCE)
    queue, dst = cl.CommandQueue(backend.context, backend.handle), pl.Memory.from_numpy(VALUES, pocl, DESC)
    address = cl.Buffer(backend.context, cl.mem_flags.READ_WRITE, 8)
    arguments = address, np.uint64(outlining.SKIP), dst.buffer.handle, np.uint64(0)
    cl.Kernel(built, "handwritten")(queue, (SIZE,), (1,), *arguments).wait()
    assert_array_equal(dst.to_numpy(), VALUES)
    assert dry_run.generate_code(built, kernel.call, queue)


def test_every_kernel_of_a_matmul_on_a_cpu_is_outlined(cpu_family, monkeypatch):
    monkeypatch.setattr(cpu_family.backend.compiler, "program", lambda call: None)
    op = pl.Matmul(pl.MemoryDesc((64, 64)), pl.MemoryDesc((64, 64), "f32", "any"))
    calls = pl.PrimitiveDesc(cpu_family, op).build().calls
    assert calls and all(outlining.BODY in outlining.outlined(call) for call in calls)
