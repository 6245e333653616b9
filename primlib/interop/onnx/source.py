"""Where a model comes from: a file or a ModelProto. A file is parsed only for what the cache does not have."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from primlib.graph import Weights
from primlib.graph.program_cache import ProgramCache
from primlib.interop.onnx.on_device import KeptCache
from primlib.interop.onnx.stored import StoredModel
from primlib.interop.onnx.variants import Arrays, InputDims
from primlib.runtime.arraycache import read_with_hash
from primlib.runtime.engine import Engine
from primlib.runtime.threads import unlock_in_forks

if TYPE_CHECKING:
    from primlib.interop.onnx.parsed import ParsedModel
    from primlib.interop.onnx.stages.model import StagedModel
    from primlib.interop.onnx.translation import Translation

LARGE_FILE = 2**22  # bytes; such a model is taken to need many kernels


class ModelSource:
    """A file's bytes are read at once, so it may change or go afterwards. Only a model in a single file is cached."""

    def __init__(self, source: Any, engine: Engine, cache: KeptCache | None = None) -> None:
        self._source = source
        self._cache = cache  # see `ParsedModel`; a program with state is not stored
        self._has_f64 = engine.has_f64
        self._chunks: list[bytes] | None = None  # of a file
        self._parsed: ParsedModel | None = None
        self._lock = threading.Lock()
        unlock_in_forks(self)
        self.stored: StoredModel | None = None
        if isinstance(source, (str, os.PathLike)):
            path = Path(source)
            if cache is None and path.is_file() and ProgramCache.of(engine) is not None:
                self._chunks, file_hash = read_with_hash(path)
                self.stored = StoredModel(file_hash, engine)
            else:
                self._chunks = [path.read_bytes()]
        header = self.stored.header() if self.stored else None
        if header is None:
            if self.stored and self._chunks:
                engine.backend.plan_cache.expect_compiles(are_many=sum(map(len, self._chunks)) >= LARGE_FILE)
            parsed = self._parse()
            header = parsed.header
            if parsed.has_external_data or header.needs_stages:
                self.stored = None
            if self.stored:
                self.stored.keep_header(header)
        self.header = header

    def translate(self, shaping: Arrays, dims: InputDims, example: Mapping[str, int]) -> Translation:
        """The model's graph for inputs of these dims, and for these values of the shaping inputs."""
        return self._parse().translate(dims, shaping, example, self._has_f64)

    def staged(self, weights: Weights, typical: Mapping[str, int]) -> StagedModel:
        """The model as several programs, between which its sizes and conditions are read."""
        return self._parse().staged(weights, typical)

    def _parse(self) -> ParsedModel:
        from primlib.interop.onnx.parsed import ParsedModel

        with self._lock:
            if self._parsed is None:
                data = None if self._chunks is None else b"".join(self._chunks)
                self._parsed = ParsedModel(self._source, data, self._cache)
                self._source = self._chunks = None
            return self._parsed
