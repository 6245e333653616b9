"""Programs from sources: built in the background, and shared by everything that renders the same text."""

from __future__ import annotations

import os
import threading
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from primlib.cl.driver import cl, translate

warnings.filterwarnings("ignore", category=cl.CompilerWarning)


class Compiler:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._programs: dict[tuple[str, str], Future[Any]] = {}
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(os.cpu_count())

    def program(self, source: str, options: str = "") -> Future[Any]:
        with self._lock:
            if (source, options) not in self._programs:
                self._programs[source, options] = self._workers.submit(self._build, source, options)
            return self._programs[source, options]

    def _build(self, source: str, options: str) -> Any:
        try:
            return cl.Program(self._context, source).build(f"-cl-std=CL1.2 {options}")
        except cl.Error as error:
            raise translate(error, "building a kernel") from None
