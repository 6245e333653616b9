"""What a model says of its inputs and outputs, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

MAX_SHAPING_INPUT = 64  # elements, of an input whose values decide dims


class Port(NamedTuple):
    """An input or an output. A dim that is not fixed is its name in the model, or "?"."""

    dims: tuple[int | str, ...]
    dtype: np.dtype

    @property
    def is_fixed(self) -> bool:
        return not any(isinstance(dim, str) for dim in self.dims)

    def with_sizes(self, sizes: Mapping[Any, int]) -> Port:
        """The port with these sizes in place of the dims of their names."""
        return Port(tuple(sizes.get(dim, dim) for dim in self.dims), self.dtype)


class CollectionPort(Port):
    """An input or an output that is a sequence, an optional, or both. It has the dims and type of its tensors."""

    is_sequence = False  # it is given as a list of arrays
    is_optional = False  # it may be None
    has_dims = False  # whether the model says what dims its tensors have

    def with_sizes(self, sizes: Mapping[Any, int]) -> Port:
        return self


class Header(NamedTuple):
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    shaping: frozenset[str]  # the inputs whose values decide dims
    optional_inputs: Mapping[str, Port]  # those for which an initializer gives a default
    needs_stages: bool = False  # whether dims or control flow depend on what the model computes


def converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The array in a type that holds its values, or for uint64 its bits. Narrow types convert only through f32."""
    if array.dtype == dtype:
        return array
    has_narrow_type = any(each.itemsize == 1 and each.kind not in "biu" for each in (array.dtype, dtype))
    return (array.astype(np.float32) if has_narrow_type else array).astype(dtype)
