"""Builds and launches whose only purpose is to make PoCL do now what it would put off until the first real one."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.driver import outlining, prelude
from primlib.cl.driver.opencl import cl

MAX_BYTES = 256 * 2**20  # of tensors; more are not worth their memory in every process


def build_nothing(context: Any) -> Any:
    """Build an empty kernel. PoCL's first build is slow, as it reads the library of built-in functions."""
    source = "kernel void nothing(void) {}"
    quick = prelude.with_prelude(source)
    return cl.Program(context, quick or source).build(prelude.OPTION if quick else "")


def is_cheap(call: KernelCall) -> bool:
    return outlining.BODY in call.source or sum(call.tensor_bytes) <= MAX_BYTES


def generate_code(program: Any, call: KernelCall, queue: Any) -> bool:
    """Make PoCL generate a kernel's code by launching it. An outlined one does nothing, and any other runs on zeros.

    The grid is the call's own. With fewer work-groups, a kernel would take larger shares than it has room for.
    The result is False if there was no launch, as PoCL aborts one that needs more local memory than it has.
    """
    kernel = cl.Kernel(program, call.name)
    if kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, queue.device) > queue.device.local_mem_size:
        return False
    is_outlined = outlining.BODY in program.get_info(cl.program_info.SOURCE)
    arguments = []
    for nbytes in call.tensor_bytes:
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 8 if is_outlined else max(1, nbytes))
        cl.enqueue_fill_buffer(queue, buffer, np.uint8(0), 0, buffer.size)
        arguments += [buffer, np.uint64(outlining.SKIP if is_outlined else 0)]
    arguments += list(np.array(call.scalars, call.scalar_type))
    kernel(queue, call.global_size, call.local_size, *arguments).wait()
    return True
