"""The bindings that a program keeps."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")

MAX_ON_PROBATION = 4  # items whose keys have come only once
MAX_REMEMBERED = 256  # keys of the items that have left


class RecentItems(Generic[Item]):
    """Holds up to `limit` items whose keys have come back, and the last few whose keys have not.

    In a service most sizes never come back. Their bindings would push out those that do, and their thousands of objects
    would lengthen the pauses of Python's garbage collector.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: dict[Hashable, Item] = {}  # each of the three has the most recent key last
        self._on_probation: dict[Hashable, Item] = {}
        self._remembered: dict[Hashable, None] = {}

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """The item for `key`, which `make` makes if it is missing."""
        has_come_before = key in self._kept or key in self._remembered
        item = self._kept.get(key) or self._on_probation.get(key) or make()
        self._on_probation.pop(key, None)
        if has_come_before:
            _put_last(self._kept, key, item, self._limit)
        else:
            _put_last(self._on_probation, key, item, min(self._limit, MAX_ON_PROBATION))
        _put_last(self._remembered, key, None, MAX_REMEMBERED)
        return item

    def values(self) -> list[Item]:
        return [*self._kept.values(), *self._on_probation.values()]


def _put_last(items: dict[Hashable, Item], key: Hashable, item: Item, limit: int) -> None:
    items.pop(key, None)
    items[key] = item
    if len(items) > limit:
        del items[next(iter(items))]
