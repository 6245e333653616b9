"""Loading the back ends.

The back ends are built on this layer, so these imports point upward, and the import contracts list them as exceptions.
They wait until an engine asks for a back end, because `import primlib` must load neither pyopencl nor Mako.
"""

from __future__ import annotations

import functools
import warnings

from primlib.errors import DeviceError, InvalidArgument
from primlib.runtime.backend import Backend


def open_backend(kind: str, index: int, threads: int | None) -> Backend:
    """The back end for the checked arguments of `Engine`."""
    if kind == "cpu":
        if index:
            raise InvalidArgument(f"index is {index}; the cpu engine has only index 0")
        return _reference()

    from primlib.cl.driver import backend as opencl

    try:
        return opencl.open_backend("opencl" if kind == "auto" else kind, index, threads)
    except DeviceError as error:
        may_use_reference = kind == "auto" and index == 0 and not opencl.find_devices()
        if not may_use_reference:
            raise
        warnings.warn(f"primlib is using its slow NumPy reference: {error}", RuntimeWarning, stacklevel=1)
        return _reference()


def _reference() -> Backend:
    from primlib.cpu.backend import BACKEND

    return _adapted(BACKEND)  # SHIM: return BACKEND, once it is a HostBackend


@functools.cache
def _adapted(old):  # type: ignore[no-untyped-def]  # SHIM: goes with the line above
    from dataclasses import replace
    from types import SimpleNamespace

    from primlib.planning.restated import Restatable, restated_implementations
    from primlib.runtime.host import HostBackend, host_plan

    def run(plan, tensors):  # type: ignore[no-untyped-def]
        buffers = {name: SimpleNamespace(host=data) for name, data in tensors.items()}
        plan.run(None, {name: SimpleNamespace(_buffer=b, buffer=b, _offset=0, offset=0) for name, b in buffers.items()})

    def plans(planner, op, attr, device):  # type: ignore[no-untyped-def]
        for plan in planner(op, attr, device):
            yield host_plan(functools.partial(run, plan), plan.descs, [output.name for output in op.outputs])

    class Adapted(HostBackend):
        name = old.name

        def implementations(self, op):  # type: ignore[no-untyped-def]
            if isinstance(op, Restatable):
                return restated_implementations(op, self.implementations)
            return [replace(each, planner=functools.partial(plans, each.planner)) for each in old.implementations(op)]

    return old if isinstance(old, HostBackend) else Adapted()
