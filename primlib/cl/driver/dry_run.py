"""A launch whose only purpose is to make PoCL generate a kernel's code, which it does at the first launch."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.cl.calls import KernelCall
from primlib.cl.driver import pocl
from primlib.cl.driver.opencl import cl


def launch_on_zeros(program: Any, call: KernelCall, queue: Any) -> None:
    """Run a corner of the call's grid on buffers of zeros, and wait for it."""
    arguments = []
    for nbytes in call.tensor_bytes:
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, max(1, nbytes))
        cl.enqueue_fill_buffer(queue, buffer, np.uint8(0), 0, buffer.size)
        arguments += [buffer, np.uint64(0)]
    arguments += list(np.array(call.scalars, call.scalar_type))
    cl.Kernel(program, call.name)(queue, _corner(call), call.local_size, *arguments).wait()


def _corner(call: KernelCall) -> tuple[int, ...]:
    """The smallest global size for which PoCL generates the same code as for the call's.

    That is one work-group along each axis, or just enough of them to be wide where the call is.
    """
    sizes = []
    for items, group in zip(call.global_size, call.local_size):
        sizes.append(group if items < pocl.WIDE else pocl.WIDE + -pocl.WIDE % group)
    return tuple(sizes)
