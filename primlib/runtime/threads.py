"""Starting threads where the system may refuse one, and keeping locks usable after a fork."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_NEW_LOCK = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_lock_owners: weakref.WeakSet[Any] = weakref.WeakSet()


def start_thread(work: Callable[[], object], name: str) -> threading.Thread | None:
    """Start a thread that the process's exit waits for. There is none if the system or an exiting Python refuses."""
    thread = threading.Thread(target=work, name=f"primlib-{name}", daemon=False)
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


@contextlib.contextmanager
def meanwhile(work: Callable[[], T]) -> Iterator[Future[T]]:
    """Do the work in another thread while the block runs, or else ahead of the block. It is over when the block is.

    A `ThreadPoolExecutor` would refuse all work once the main thread has ended, though other threads may run on.
    """
    future: Future[T] = Future()

    def settle() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    thread = start_thread(settle, "worker")
    if thread is None:
        settle()
    try:
        yield future
    finally:
        if thread is not None:
            thread.join()


def unlock_in_forks(owner: object) -> None:
    """Have every forked child replace the locks among an object's attributes with new ones.

    A child has only the thread that forked, so a lock that another thread held would never be released there.
    """
    _lock_owners.add(owner)


def _renew_locks() -> None:
    for owner in _lock_owners:
        for name, value in list(vars(owner).items()):
            if type(value) in _NEW_LOCK:
                setattr(owner, name, _NEW_LOCK[type(value)]())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
