"""Where a model comes from: a file or a ModelProto. A file is parsed only for what the cache does not have."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from primlib.graph.program_cache import ProgramCache
from primlib.interop.onnx.stored import StoredModel
from primlib.interop.onnx.variants import Arrays, InputDims
from primlib.runtime.engine import Engine

if TYPE_CHECKING:
    from primlib.interop.onnx.parsed import ParsedModel
    from primlib.interop.onnx.translation import Translation


class ModelSource:
    """A file's bytes are read at once, so it may change or go afterwards. Only a model in a single file is cached."""

    def __init__(self, source: Any, engine: Engine) -> None:
        self._source = source
        self._has_f64 = engine.has_f64
        self._data = Path(source).read_bytes() if isinstance(source, (str, os.PathLike)) else None
        self._parsed: ParsedModel | None = None
        self._lock = threading.Lock()
        self.stored: StoredModel | None = None
        if self._data is not None and ProgramCache.of(engine) is not None:
            self.stored = StoredModel(self._data, engine)
        header = self.stored.header() if self.stored else None
        if header is None:
            if self.stored:
                engine.backend.plan_cache.expect_compiles()
            parsed = self._parse()
            header = parsed.header
            if parsed.has_external_data:
                self.stored = None
            if self.stored:
                self.stored.keep_header(header)
        self.header = header

    def translate(self, shaping: Arrays, dims: InputDims, example: Mapping[str, int]) -> Translation:
        """The model's graph for inputs of these dims, and for these values of the shaping inputs."""
        return self._parse().translate(dims, shaping, example, self._has_f64)

    def _parse(self) -> ParsedModel:
        from primlib.interop.onnx.parsed import ParsedModel

        with self._lock:
            if self._parsed is None:
                self._parsed = ParsedModel(self._source, self._data)
                self._source = self._data = None
            return self._parsed
