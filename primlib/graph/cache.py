"""The cache in which front ends keep their programs, by shape."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from primlib.runtime.threads import unlock_in_forks

Item = TypeVar("Item")


class ShapeCache(Generic[Item]):
    """Holds the `limit` items that were used last. Threads may share it, and each item is made only once."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._items: OrderedDict[Hashable, Item] = OrderedDict()
        self._lock = threading.Lock()
        unlock_in_forks(self)

    def get(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """The item for `key`, which `make` makes if it is missing."""
        with self._lock:
            if key not in self._items:
                self._items[key] = make()
                if len(self._items) > self._limit:
                    self._items.popitem(last=False)
            self._items.move_to_end(key)
            return self._items[key]

    def values(self) -> list[Item]:
        with self._lock:
            return list(self._items.values())

    def clear(self) -> None:
        with self._lock:
            self._items.clear()
