"""`torch.primlib`, with those functions of `torch.cuda` that make sense here, and those that PyTorch calls."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from primlib.errors import InvalidArgument, Unimplemented
from primlib.graph.runtime.storage import MAX_BUFFER
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device import host
from primlib.interop.torch.device.devices import DEVICES, TorchDevice

_initialized = True  # without it, activation checkpointing would not repeat the forward pass's random numbers
_default_index = ContextVar("default_index", default=0)

# Devices. A `device` is an index, a string or a `torch.device`, and by default index 0.


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return len(DEVICES.engines)


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    """PyTorch's C++ takes "primlib" for "primlib:0" whatever is set here, so no other index may be set."""
    index = DEVICES.index_of(device)
    if index:
        raise Unimplemented(f"the current device is always primlib:0; name the other, as in x.to('primlib:{index}')")


@contextlib.contextmanager
def device(device: Any) -> Iterator[None]:
    """Make this the default of this module's functions in a `with` block. It does not move new tensors."""
    token = _default_index.set(DEVICES.index_of(device))
    try:
        yield
    finally:
        _default_index.reset(token)


def _opened(device: Any) -> TorchDevice:
    return DEVICES[_default_index.get() if device is None else device]


def get_device_name(device: Any = None) -> str:
    return _opened(device).engine.name


def synchronize(device: Any = None) -> None:
    _opened(device).synchronize()


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]


def host_fallbacks() -> dict[str, int]:
    """How often each operator has run on the host."""
    return dict(host.CALLS)


# Memory, in bytes


def memory_allocated(device: Any = None) -> int:
    return _opened(device).pool.allocated


def max_memory_allocated(device: Any = None) -> int:
    return _opened(device).pool.peak


def memory_reserved(device: Any = None) -> int:
    return _opened(device).pool.reserved


def reset_peak_memory_stats(device: Any = None) -> None:
    pool = _opened(device).pool
    pool.peak = pool.allocated


def empty_cache() -> None:
    for opened in list(DEVICES.opened.values()):
        opened.pool.release_unused()


def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    """Let the pool reserve no more than this part of the device's memory."""
    if not 0 <= fraction <= 1:
        raise InvalidArgument(f"fraction is {fraction}; it must be from 0 to 1")
    opened = _opened(device)
    opened.pool.limit = int(fraction * (opened.engine.backend.total_memory or MAX_BUFFER))


# Random numbers


def manual_seed(seed: int) -> None:
    _opened(None).set_generator(seed)


def manual_seed_all(seed: int) -> None:
    DEVICES.seed = seed % 2**64
    for opened in list(DEVICES.opened.values()):
        opened.set_generator(seed)


def seed() -> None:
    manual_seed(secrets.randbits(64))


def initial_seed() -> int:
    return _opened(None).seed


def get_rng_state(device: Any = None) -> Any:
    """The seed and the number of draws since it was set, as 16 bytes."""
    opened = _opened(device)
    return torch.tensor([opened.seed, opened.draws], dtype=torch.uint64, device="cpu").view(torch.uint8)


def set_rng_state(new_state: Any, device: Any = None) -> None:
    if new_state.dtype != torch.uint8 or new_state.shape != (16,):
        raise InvalidArgument(f"new_state is {new_state.dtype} of {new_state.shape}; it must be from get_rng_state")
    _opened(device).set_generator(*new_state.cpu().view(torch.uint64).tolist())
