"""Planning that no run needs yet. A background thread does it between a program's runs."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import deque

from primlib.planning.resizing import Job
from primlib.runtime.threads import start_thread, unlock_in_forks

MAX_JOBS = 512  # in a program's life; each takes a few milliseconds, and adds an entry to the plan cache
POLL_SECONDS = 0.1  # how soon a thread that waits for a run notices that the process is exiting
PAUSE_SECONDS = 0.001  # between jobs, in which the program's own thread gets Python's lock at once


class DeferredJobs:
    """Short jobs that only save time later, so any of them may fail or be dropped."""

    def __init__(self, are_wanted: bool) -> None:
        self._are_wanted = are_wanted
        self._jobs: deque[Job] = deque()
        self._added = 0
        self._lock = threading.Lock()
        unlock_in_forks(self)
        self._thread: threading.Thread | None = None

    def add(self, job: Job) -> None:
        if self._are_wanted and self._added < MAX_JOBS:
            self._added += 1
            self._jobs.append(job)

    def start(self, running: threading.RLock) -> None:
        """See to it that the jobs get done. None begins while `running` is held, as it would slow that run's Python."""
        if not self._jobs:
            return
        with self._lock:
            if self._thread is None:
                self._thread = start_thread(functools.partial(self._work, running), "planner")

    def _work(self, running: threading.RLock) -> None:
        while job := self._next(running):
            with contextlib.suppress(Exception):  # a run that needs the plan meets the error again
                job()
            time.sleep(PAUSE_SECONDS)

    def _next(self, running: threading.RLock) -> Job | None:
        """The next job, once no run is under way. There is none if the process is exiting."""
        while threading.main_thread().is_alive():
            if running.acquire(timeout=POLL_SECONDS):
                running.release()
                with self._lock:
                    if self._jobs:
                        return self._jobs.popleft()
                    self._thread = None
                    return None
        return None
