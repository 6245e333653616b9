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

from rich.console import Console, RenderableType
from rich.progress import MofNCompleteColumn, Progress

from primlib.bench.parse.selection import CaseSelection
from primlib.bench.report.summary import RunSummary
from primlib.bench.run.result import CaseResult
from primlib.bench.text import printable

INTERRUPTED = 130  # the exit status
PIPED_COLUMNS = 100
SUMMARY_TIMEOUT_S = 5.0  # after Ctrl-C, the process ends this soon even if nobody reads its summary


def say(*lines: object, file: TextIO | None = None) -> None:
    """Print each argument as one line of plain text, whatever characters it holds."""
    print("".join(printable(str(line)) + "\n" for line in lines), end="", file=file, flush=True)


def show_table(parts: Iterable[RenderableType]) -> None:
    """Print a table and its notes after an empty line, as wide as the terminal, or in `PIPED_COLUMNS`."""
    is_terminal = sys.stdout.isatty()
    console = Console(width=None if is_terminal else PIPED_COLUMNS, force_terminal=is_terminal)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    print("", *(line.rstrip() for line in captured.get().splitlines()), sep="\n", flush=True)


def follow(
    results: Iterable[CaseResult],
    cases: CaseSelection,
    show: Callable[[CaseResult], None],
    summarize: Callable[[RunSummary], Iterable[str]],
) -> RunSummary:
    """Show and count each result, under a bar on a terminal. Ctrl-C prints the summary so far and ends the process."""
    summary = RunSummary()
    progress = _progress_bar(cases)
    cases_done = 0
    last_index = None

    def print_summary_so_far() -> None:
        progress.live.stop()
        with contextlib.suppress(OSError):  # Ctrl-C ends the rest of a pipeline too
            say(f"primlib: interrupted after {cases_done} of {cases.count} cases", file=sys.stderr)
        say(*summarize(summary))

    showing_bar = contextlib.nullcontext() if progress.disable else progress
    with _on_interrupt(print_summary_so_far) as uninterrupted, showing_bar:
        task = progress.add_task("", total=cases.count)
        for result in results:
            with uninterrupted:
                summary.add(result)
                show(result)
                if result.case.index != last_index:  # under --impl=all, a case has several results
                    cases_done += 1
                    last_index = result.case.index
                progress.update(task, completed=cases_done, description=f"{summary.failed} failed", refresh=True)
    return summary


def _progress_bar(cases: CaseSelection) -> Progress:
    only_lists = all(settings.mode == "L" for settings in cases.settings)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,  # its thread would disturb the timings
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=only_lists or not sys.stderr.isatty(),
    )


@contextlib.contextmanager
def _on_interrupt(last_words: Callable[[], None]) -> Iterator[threading.Lock]:
    """Within the block, Ctrl-C waits for the lock that this yields, calls `last_words`, and ends the process.

    A thread does that, because the main one sees no KeyboardInterrupt while it waits for a kernel or a compiler.
    Python wakes that thread by writing the signal's number to a socket.
    """
    lock = threading.Lock()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield lock
        return

    def watch() -> None:
        while received := reading.recv(1):
            if received[0] == signal.SIGINT:
                threading.Timer(SUMMARY_TIMEOUT_S, os._exit, [INTERRUPTED]).start()
                lock.acquire()
                try:
                    last_words()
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
