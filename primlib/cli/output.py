"""How the commands print, show their progress, and end on Ctrl-C."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from primlib.bench.report.summary import Summary
from primlib.bench.run.result import Result
from primlib.bench.selection import Selection
from primlib.bench.text import printable

INTERRUPTED = 130  # the exit status
FAREWELL_S = 5.0  # that Ctrl-C waits for a reader to take the summary


def say(*lines: object, file: TextIO | None = None) -> None:
    """Each as one line of plain text, whatever it holds."""
    print("".join(printable(str(line)) + "\n" for line in lines), end="", file=file, flush=True)


def follow(
    results: Iterable[Result],
    cases: Selection,
    show: Callable[[Result], None],
    summarize: Callable[[Summary], Iterable[str]],
) -> Summary:
    """Show and count each result, under a bar on a terminal. Ctrl-C prints the summary so far and ends the process."""
    summary, done, last = Summary(), 0, -1
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,  # its thread would disturb the timings
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty() or all(settings.mode == "L" for settings in cases.settings),
    )

    def farewell() -> None:
        progress.live.stop()
        with contextlib.suppress(OSError):  # Ctrl-C ends the rest of a pipeline too
            say(f"primlib: interrupted after {done} of {cases.count} cases", file=sys.stderr)
        say(*summarize(summary))

    with _on_interrupt(farewell) as whole, contextlib.nullcontext() if progress.disable else progress:
        task = progress.add_task("", total=cases.count)
        for result in results:
            with whole:
                summary.add(result)
                show(result)
                done, last = done + (result.case.index != last), result.case.index
                progress.update(task, completed=done, description=f"{summary.failed} failed", refresh=True)
    return summary


@contextlib.contextmanager
def _on_interrupt(farewell: Callable[[], None]) -> Iterator[threading.Lock]:
    """Ctrl-C waits for the lock, calls `farewell`, and ends the process.

    A thread does that, because the main one sees no KeyboardInterrupt while it waits for a kernel or a compiler.
    """
    lock = threading.Lock()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield lock
        return

    def watch() -> None:
        while number := reading.recv(1):
            if number[0] == signal.SIGINT:
                threading.Timer(FAREWELL_S, os._exit, [INTERRUPTED]).start()
                lock.acquire()
                try:
                    farewell()
                finally:
                    os._exit(INTERRUPTED)

    reading, writing = socket.socketpair()
    writing.setblocking(False)
    watcher = threading.Thread(target=watch, name="primlib-interrupt", daemon=True)
    watcher.start()
    previous = signal.set_wakeup_fd(writing.fileno())
    signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield lock
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(previous)
        writing.close()
        watcher.join()
        reading.close()
