"""The library's errors and warnings, and the checks of single values that raise errors."""

from __future__ import annotations

import ctypes
import math
import numbers
import reprlib
import sys
import warnings
from collections.abc import Collection
from typing import Any, TypeVar

T = TypeVar("T")


class Error(Exception):
    """The base of every error that primlib raises."""


class InvalidArgument(Error, ValueError):
    """The problem or the call makes no sense."""


class NeedsFixedSize(InvalidArgument):
    """An answer depends on a size that is known only at execution. `dims` holds the `Dim`s that it depends on."""

    def __init__(self, message: str, dims: tuple[Any, ...] = ()) -> None:
        super().__init__(message)
        self.dims = dims


class Unimplemented(Error):
    """The problem is valid, but nothing here computes it. `report` is the dispatch report, if dispatch ran."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class DeviceError(Error):
    """A device or its driver is missing, or failed. Each field is None or empty where it does not apply."""

    code: int | None = None  # OpenCL's error code
    impl = ""  # the name of the implementation that was building or launching
    build_log = ""
    source = ""


class OutOfMemory(Error, MemoryError):
    """An allocation does not fit the device."""


class Refused(DeviceError):
    """The driver lacks the registers, local memory or work-items for a kernel. A smaller plan may still run."""

    group: int | None = None  # the work-items in one of its groups, if fewer might help


class BuildFailed(DeviceError):
    """The driver's compiler rejects one of primlib's own kernels, and not for its size. A simpler one may build."""


class DriverWarning(RuntimeWarning):
    """The driver failed, and primlib found another way. That points to a fault in one of the two."""


class PerformanceWarning(UserWarning):
    """The result will be right, but may take many times longer than it need."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the caller's own line, which is the first on the stack that is not primlib's."""
    frame = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("primlib."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def check_int(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Return the argument `name` as an int, if it is an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InvalidArgument(f"{name} is {value!r}; it must be an integer")
    if not low <= int(value) <= high:
        rule = f"at least {low}" if int(value) < low else f"at most {high}"
        raise InvalidArgument(f"{name} is {value}; it must be {rule}")
    return int(value)


def to_f32(value: float) -> float:
    """Return the nearest f32. A value beyond its range becomes infinite."""
    return ctypes.c_float(value).value


def check_float(name: str, value: Any, infinite: bool = False) -> float:
    """Return the value as the f32 that kernels see, so that the reference compares against the same threshold."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise InvalidArgument(f"{name} is {value!r}; it must be a number")
    # An int may be too large for `float`. Past 2^128 it is infinite in f32 anyway.
    within_f64 = min(max(value, -(2**128)), 2**128) if isinstance(value, int) else value
    rounded = to_f32(float(within_f64))
    if math.isinf(rounded) and not infinite:
        raise InvalidArgument(f"{name} is {value!r}; it must be finite in f32")
    return rounded + 0.0  # -0.0 compares equal to 0.0, so it must compute the same


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgument(f"{name} is {value!r}; it must be one of {', '.join(choices)}")
    return value


def check_type(name: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        shown = f", not {reprlib.repr(value)}" if isinstance(value, (str, numbers.Number)) else ""
        raise InvalidArgument(f"{name} has type {type(value).__name__}; it must be {kind.__name__}{shown}")
    return value
