"""Keeping Ctrl-C out of the steps that change a program's state, so that a run changes all of it or none."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Ctrl-C, and the signals whose handlers commonly raise an exception to stop a job or to limit its time.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(signal, name)]


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Make the Python handlers of SIGNALS wait for the end of the block. Only the main thread ever runs them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    arrived: dict[int, object] = {}
    try:
        with ExitStack() as restore:
            for number, handler in handlers.items():
                if callable(handler):
                    restore.callback(signal.signal, number, handler)
                    signal.signal(number, arrived.__setitem__)
            yield
    finally:
        for number in arrived:
            signal.raise_signal(number)
