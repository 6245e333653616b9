"""The checks of a run's inputs: their shapes, their types, and the range of those that are indices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primlib.dims import Dim, Size, evaluate
from primlib.errors import InvalidArgument
from primlib.interop.onnx.header import CollectionPort, Port, converted
from primlib.runtime.arrays import as_array

IndexLimit = tuple[str, Size, Size]  # an input that indexes an axis, its lowest valid index, and the axis's size


def check_bounds(name: str, shape: Sequence[int], port: Port, bounded: Mapping[Any, Dim]) -> None:
    for size, label in zip(shape, port.dims):
        if label in bounded:
            try:
                evaluate(bounded[label], {bounded[label].name: size})
            except InvalidArgument as error:
                raise InvalidArgument(f"{name!r} has shape {shape}: {error}") from None


def checked_collection(name: str, given: Any, port: CollectionPort) -> Any:
    """An input that is a sequence or an optional, checked and in the model's type."""
    if given is None and port.is_optional:
        return None
    if port.is_sequence and not isinstance(given, (list, tuple)):
        raise InvalidArgument(f"{name!r} has type {type(given).__name__}; it is a sequence, so it must be a list")
    if given is None:
        raise InvalidArgument(f"{name!r} is None; it is not optional")
    arrays = [as_array(each) for each in (given if port.is_sequence else [given])]
    typed = [checked_array(name, x, port if port.has_dims else Port(x.shape, port.dtype)) for x in arrays]
    return typed if port.is_sequence else typed[0]


def checked_array(name: str, array: np.ndarray, port: Port) -> np.ndarray:
    """The array in the input's type, if that loses no more than a float's rounding."""
    if not _fits(array.shape, port.dims):
        raise InvalidArgument(f"{name!r} has shape {array.shape}; the model needs {port.dims}")
    if array.dtype == port.dtype:
        return array
    needs_integers = port.dtype.kind in "biu" or "int" in port.dtype.name
    if not np.can_cast(array.dtype, np.float64) or (needs_integers and array.dtype.kind not in "biu"):
        raise InvalidArgument(f"{name!r} has dtype {array.dtype}; the model needs {port.dtype}")
    typed = converted(array, port.dtype)
    if needs_integers and not np.array_equal(typed.astype(np.int8) if port.dtype.kind == "V" else typed, array):
        raise InvalidArgument(f"{name!r} has values from {array.min()} to {array.max()}; they must fit {port.dtype}")
    return typed


def _fits(shape: Sequence[int], dims: Sequence[int | str]) -> bool:
    return len(shape) == len(dims) and all(isinstance(dim, str) or dim == size for size, dim in zip(shape, dims))


def check_indices(name: str, indices: np.ndarray, start: int, size: int) -> None:
    if indices.size and not start <= indices.min().item() <= indices.max().item() < size:
        extremes = f"from {indices.min()} to {indices.max()}"
        raise InvalidArgument(f"{name!r} has values {extremes}; it indexes {size} elements")
