"""A model in the cache of programs, under the hash of its file. A warm start neither parses nor translates the file."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from primlib import codec
from primlib.graph import Weights
from primlib.graph.program_cache import ProgramCache
from primlib.interop.onnx.header import Header, Port
from primlib.interop.onnx.size_arrays import is_size_array
from primlib.interop.onnx.variants import Arrays, Translate, Variant, served_sizes
from primlib.runtime.diskcache import MALFORMED
from primlib.runtime.engine import Engine

MAX_KNOWN_OUTPUT = 4096  # elements; a variant with a larger constant output is not stored


class StoredModel:
    """The entries of one file: its header, and for each set of `options` the variant that a process starts with.

    A variant that is the same whatever inputs it was compiled for has one entry. Any other has one for each first
    input, so that the cache never changes what a process computes.
    """

    def __init__(self, file_hash: str, engine: Engine) -> None:
        self._hash = file_hash
        self._engine = engine

    def _read(self, key: str, decode: Callable[[ProgramCache, Any], Any]) -> Any:
        cache = ProgramCache.of(self._engine)
        data = None if cache is None else cache.read(f"{self._hash} {key}")
        if cache is None or data is None:
            return None
        try:
            return decode(cache, data)
        except MALFORMED:
            return None

    def header(self) -> Header | None:
        return self._read("header", lambda cache, data: _decode_header(data))

    def keep_header(self, header: Header) -> None:
        cache = ProgramCache.of(self._engine)
        if cache is not None:
            cache.write(f"{self._hash} header", _encode_header(header))

    def variant(self, options: Any, arrays: Arrays, weights: Weights | None, translate: Translate) -> Variant | None:
        """The stored variant for these inputs, if there is one. It calls `translate` if it ever needs its graph."""
        decode = functools.partial(_restore_variant, arrays, weights, translate)
        return self._read(_variant_key(options), decode) or self._read(_variant_key(options, arrays), decode)

    def keep_variant(self, options: Any, arrays: Arrays | None, weights: Weights | None, variant: Variant) -> bool:
        """Store a variant for processes whose first inputs have the shapes of `arrays`, or with None for all.

        The result is False if the variant cannot be stored.
        """
        cache = ProgramCache.of(self._engine)
        if cache is None or any(array.size > MAX_KNOWN_OUTPUT for array in variant.known_outputs.values()):
            return False
        program = cache.store(variant.program, weights)
        if program is None:
            return False
        data = {
            "program": program,
            "sizes": codec.encode([variant.dims, variant.conditions, variant.index_limits, variant.example]),
            "shaping": {name: [shape, values.hex()] for name, (shape, values) in variant.shaping.items()},
            "known_outputs": {name: _encode_array(array) for name, array in variant.known_outputs.items()},
        }
        cache.write(f"{self._hash} {_variant_key(options, arrays)}", data)
        return True


def _variant_key(options: Any, arrays: Arrays | None = None) -> str:
    shapes = None if arrays is None else [array.shape for array in arrays.values()]
    return json.dumps([codec.encode(options), shapes])


def _restore_variant(
    arrays: Arrays, weights: Weights | None, translate: Translate, cache: ProgramCache, data: Any
) -> Variant | None:
    dims, conditions, index_limits, example = codec.decode(data["sizes"])
    shaping = {name: (tuple(shape), bytes.fromhex(values)) for name, (shape, values) in data["shaping"].items()}
    if served_sizes(dims, conditions, shaping, arrays) is None:
        return None
    known_outputs = {name: _decode_array(*array) for name, array in data["known_outputs"].items()}
    program = cache.restore(data["program"], weights, lambda: translate(dims, example).graph)
    return Variant(program, dims, conditions, shaping, known_outputs, index_limits, example)


def _encode_header(header: Header) -> Any:
    def ports(named: Mapping[str, Port]) -> Any:
        return {name: [port.dims, port.dtype.name] for name, port in named.items()}

    return [ports(header.inputs), ports(header.outputs), sorted(header.shaping), ports(header.optional_inputs)]


def _decode_header(data: Any) -> Header:
    def ports(named: Mapping[str, Any]) -> dict[str, Port]:
        return {name: Port(tuple(dims), np.dtype(dtype)) for name, (dims, dtype) in named.items()}

    inputs, outputs, shaping, optional_inputs = data
    return Header(ports(inputs), ports(outputs), frozenset(shaping), ports(optional_inputs))


def _encode_array(array: np.ndarray) -> Any:
    values = codec.encode(array.ravel().tolist()) if is_size_array(array) else array.tobytes().hex()
    return [array.dtype.name, array.shape, values]


def _decode_array(dtype: str, shape: list[int], values: Any) -> np.ndarray:
    if dtype == "object":
        return np.array(codec.decode(values), object).reshape(shape)
    return np.frombuffer(bytes.fromhex(values), dtype).reshape(shape)
