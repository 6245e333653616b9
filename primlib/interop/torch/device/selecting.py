"""Operators whose results have sizes that depend on the data. The host reads one count, and the rest stays here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device.dispatch import kernel

_MASK_TYPES = (torch.bool, torch.uint8)


def _true_places(mask: Any) -> Any:
    """The places, in row-major order, of the elements that are not 0."""
    is_set = mask.reshape(-1) != 0
    if not is_set.numel():
        return is_set.long()
    ranks = is_set.cumsum(0)  # from 1 on, so that the others can all go to place 0
    places = ranks.new_zeros(int(ranks[-1]) + 1)
    return places.scatter_(0, ranks * is_set, torch.arange(len(ranks), device=mask.device))[1:]


@kernel("nonzero")
def nonzero(x: Any) -> Any:
    places = _true_places(x)
    coordinates = places.new_empty((len(places), x.ndim))
    for axis in reversed(range(x.ndim)) if len(places) else ():
        coordinates[:, axis] = places % x.shape[axis]
        places = places // x.shape[axis]
    return coordinates


@kernel("masked_select")
def masked_select(x: Any, mask: Any) -> Any:
    if mask.dtype != torch.bool:
        return NotImplemented
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, _true_places(mask))


@kernel("masked_scatter")
def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    places = _true_places(mask)
    if mask.dtype != torch.bool or source.dtype != x.dtype or source.numel() < len(places):
        return NotImplemented
    return x.reshape(-1).scatter(0, places, source.reshape(-1)).view(x.shape)


def _without_masks(x: Any, indices: Sequence[Any]) -> list[Any] | None:
    """The indices, with a mask's coordinates in its place. The result is None if there is no mask, or one is amiss."""
    plain: list[Any] = []
    has_mask = False
    for index in indices:
        if index is None or index.dtype not in _MASK_TYPES:
            plain.append(index)
            continue
        if not index.ndim or index.shape != x.shape[len(plain) : len(plain) + index.ndim]:
            return None
        plain += index.nonzero().unbind(1)
        has_mask = True
    return plain if has_mask else None


@kernel("index.Tensor")
def index(x: Any, indices: Sequence[Any]) -> Any:
    plain = _without_masks(x, indices)
    return NotImplemented if plain is None else torch.ops.aten.index(x, plain)


@kernel("index_put")
def index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    plain = _without_masks(x, indices)
    return NotImplemented if plain is None else torch.ops.aten.index_put(x, plain, values, accumulate)


@kernel("_index_put_impl_")
def index_put_in_place(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False, *_: Any) -> Any:
    return torch.ops.aten.index_put_(x, indices, values, accumulate)


@kernel("repeat_interleave.Tensor")
def repeated_places(counts: Any, *, output_size: int | None = None) -> Any:
    """Each place of `counts`, as many times as it says."""
    if counts.ndim != 1 or not len(counts) or counts.is_floating_point() or bool((counts < 0).any()):
        return NotImplemented
    ends = counts.cumsum(0)
    total = int(ends[-1])
    if output_size not in (None, total):
        return NotImplemented
    return ends.new_zeros(total + 1).scatter_add_(0, ends, torch.ones_like(ends))[:-1].cumsum(0).to(counts.dtype)


@kernel("equal")
def equal(a: Any, b: Any) -> bool:
    return a.shape == b.shape and bool((a == b).all())


@kernel("multinomial")
def multinomial(weights: Any, count: int, replacement: bool = False, *, generator: Any = None) -> Any:
    """Each category draws an exponential time at its own rate, and the earliest win."""
    is_valid = weights.is_floating_point() and weights.ndim in (1, 2) and count > 0 and weights.shape[-1] > 0
    if not is_valid or (count > weights.shape[-1] and not replacement):
        return NotImplemented
    if replacement and count > 1:
        return NotImplemented
    weights = weights.float()
    torch._assert_async((weights >= 0).all() & weights.sum(-1).gt(0).all() & weights.isfinite().all(), _BAD_WEIGHTS)
    return (weights / torch.empty_like(weights).exponential_()).topk(count).indices


_BAD_WEIGHTS = "probability tensor contains either `inf`, `nan` or element < 0, or sums to 0"


@kernel("randperm.generator")
def random_order(count: int, *, generator: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    keys = torch.randint(2**31, (2, count), device=device)
    return (keys[0] * 2**31 + keys[1]).argsort().to(dtype or torch.int64)


@kernel("adaptive_max_pool2d")
def adaptive_max_pool(x: Any, sizes: Sequence[int]) -> Any:
    if x.ndim < 3 or 0 in (*x.shape, *sizes) or any(length % size for length, size in zip(x.shape[-2:], sizes)):
        return NotImplemented
    return torch.ops.aten.max_pool2d_with_indices(x, [length // size for length, size in zip(x.shape[-2:], sizes)])


@kernel("adaptive_max_pool2d_backward")
def adaptive_max_pool_backward(gradient: Any, x: Any, indices: Any) -> Any:
    return x.new_zeros(x.shape).flatten(-2).scatter_add(-1, indices.flatten(-2), gradient.flatten(-2)).view(x.shape)
