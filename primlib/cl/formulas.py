"""Helps a planner to say how a launch follows the named dims of its problem. See `primlib.planning.resizing`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ParamSpec

from primlib.cl.index import Index
from primlib.cl.plan import Launch, Tensor
from primlib.dims import Size
from primlib.layout import MemoryDesc
from primlib.runtime.plan import LaunchFormulas

Parameters = ParamSpec("Parameters")


class NoFormula(Exception):
    """A number follows the sizes in a way that no formula states, so each size must be planned."""


def or_none(
    find: Callable[Parameters, Iterable[LaunchFormulas]],
) -> Callable[Parameters, tuple[LaunchFormulas, ...] | None]:
    """A decorator for a function that gives the formulas of a plan. The result is None if it raises NoFormula."""

    @functools.wraps(find)
    def found(*arguments: Parameters.args, **options: Parameters.kwargs) -> tuple[LaunchFormulas, ...] | None:
        try:
            return tuple(find(*arguments, **options))
        except NoFormula:
            return None

    return found


def symbolic_dims(desc: MemoryDesc) -> list[Size]:
    """The dims, with each varying one as the formula that it came from."""
    dims: list[Size] = list(desc.dims)
    for dim, symbol in desc.varying.items():
        if symbol is None or desc.block_size(dim) > 1:  # the padding of a block comes and goes
            raise NoFormula
        dims[dim] = symbol
    return dims


def tensor_formulas(tensors: Iterable[Tensor], dims: Mapping[str, Sequence[Size]] | None = None) -> dict[str, Size]:
    """The formula of each scalar that `Tensor.size` and `Tensor.stride` make for these tensors, by its name.

    `dims` has the formulas of the dims of those tensors whose descriptors have lost them, by the tensors' names.
    """
    formulas: dict[str, Size] = {}
    for tensor in tensors:
        desc = tensor.desc
        if not desc.varying:
            continue
        if not desc.spelling or tensor.groups:
            raise NoFormula
        symbolic = MemoryDesc((dims or {}).get(tensor.name) or symbolic_dims(desc), desc.dtype, desc.spelling)
        for dim in range(desc.ndim):
            for index, formula in (
                (tensor.size(dim), symbolic.dims[dim]),
                (tensor.stride(dim), symbolic.block_strides[dim]),
            ):
                if isinstance(index, Index):
                    [name] = index.arguments
                    formulas[name] = formula // (index.stride_along(name) or 1)
    return formulas


def launch_formulas(launch: Launch, scalars: Mapping[str, Size], grid: Sequence[Size] = ()) -> LaunchFormulas:
    """The formulas of a launch. `scalars` must name each of its scalars. Without a `grid`, its own suits all sizes."""
    if not launch.scalars.keys() <= scalars.keys():
        raise NoFormula
    return LaunchFormulas(tuple(grid or launch.grid), tuple(scalars[name] for name in launch.scalars))


def whole_parts(size: Size, part: int) -> Size:
    """How many parts it takes to hold the size."""
    return (size + (part - 1)) // part
