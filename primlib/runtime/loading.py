"""Loading the back ends.

The back ends are built on this layer, so these imports point upward, and the import contracts list them as exceptions.
They wait until an engine asks for a back end, because `import primlib` must load neither pyopencl nor Mako.
"""

from __future__ import annotations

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

    return BACKEND


def count_opencl_devices(threads: int | None) -> int:
    """The number of indices that `Engine("opencl", index)` takes."""
    from primlib.cl.driver import backend as opencl

    return len(opencl.find_devices(threads))
