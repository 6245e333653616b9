"""Parameters as users write them: one value for every axis or one for each, in Python's types or NumPy's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument


def is_sequence(value: Any) -> bool:
    return isinstance(value, (list, tuple, range)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def spread(name: str, value: Any, count: int, each: str) -> list[Any]:
    """Return `count` values, from as many or from one. `each` says what there are `count` of."""
    if not is_sequence(value):
        return [value] * count
    if len(value[: count + 1]) != count:  # sliced, because a range may be too long for len
        raise InvalidArgument(f"{name} is {value!r}; it must be one value, or one for each of the {count} {each}")
    return list(value)


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise InvalidArgument(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def without(parameters: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Return the parameters other than those named."""
    return {name: value for name, value in parameters.items() if name not in names}
