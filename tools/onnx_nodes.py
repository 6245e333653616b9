"""ONNX's own node tests, through the backend: python -m tools.onnx_nodes [ENGINE [REGEX]]"""

from __future__ import annotations

import collections
import re
import sys
import warnings
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

import primlib as pl
from primlib.interop.onnx import backend
from primlib.interop.onnx.operators import OPERATORS
from primlib.interop.onnx.survey import COUNTED, STEPS

SUPPORTED = {*OPERATORS, *COUNTED, *STEPS, "Constant", "If", "Shape", "Size"}


def cases() -> list[Any]:
    """All the node tests."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def outcome(case: Any, engine: pl.Engine) -> tuple[str, str]:
    """Run a node test. It gives "passed", "refused", "wrong", "rounded" or "unsound" (a wrong test), and a reason."""
    try:
        prepared = backend.prepare(case.model, engine=engine)
        for inputs, outputs in case.data_sets:
            _check_close(list(prepared.run([*map(_array, inputs)])), _array(list(outputs)), case)
    except pl.Unimplemented as error:
        return "refused", " ".join(str(error).split())
    except Exception as error:
        if not _is_sound(case):
            return "unsound", "ONNX's own evaluator fails it too"
        if "Not equal to tolerance" in str(error) and _agrees_with_finer_results(case, prepared):
            return "rounded", "the expected values have rounding errors; it passes against more precise ones"
        return "wrong", " ".join(f"{type(error).__name__}: {error}".split())
    return "passed", ""


def _check_close(got: Any, expected: Any, case: Any) -> None:
    """Compare two tensors, sequences or optionals."""
    if expected is None:
        assert got is None, "an optional is not empty"
    elif isinstance(expected, list):
        assert isinstance(got, list), "a tensor stands for a sequence"
        for pair in zip(got, expected, strict=True):
            _check_close(*pair, case)
    else:
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{got.dtype} {got.shape}"
        rtol = max(case.rtol, 2**-6) if got.dtype.name == "bfloat16" else case.rtol  # as ONNX's runner does
        np.testing.assert_allclose(got.astype("f8"), expected.astype("f8"), rtol, case.atol)


def _is_sound(case: Any) -> bool:
    """Whether ONNX's own evaluator passes the test."""
    inputs, outputs = case.data_sets[0]
    names = [value.name for value in case.model.graph.input]
    results = ReferenceEvaluator(case.model).run(None, dict(zip(names, map(_array, inputs))))
    for got, want in zip(results, map(_array, outputs)):
        pairs = zip(got, want) if isinstance(want, list) else [(got, want)]
        if not all(np.allclose(a.astype("f8"), b.astype("f8"), case.rtol, case.atol, True) for a, b in pairs):
            return False
    return True


def _agrees_with_finer_results(case: Any, prepared: Any) -> bool:
    """Whether the test passes against results in more bits: ONNX Runtime's for f16, or else the evaluator's in f64."""
    names = [value.name for value in case.model.graph.input]
    inputs = dict(zip(names, map(_array, case.data_sets[0][0])))
    if any(x.dtype == np.float16 for x in inputs.values()):
        finer = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, inputs)
    else:
        wide = {name: x.astype("f8") if x.dtype == np.float32 else x for name, x in inputs.items()}
        try:
            finer = ReferenceEvaluator(case.model).run(None, wide)
        except (TypeError, RuntimeError):  # the model has constants in f32
            return False
    pairs = [(got.astype("f8"), want.astype("f8")) for got, want in zip(prepared.run(inputs), finer)]
    return all(got.shape == want.shape and np.allclose(got, want, case.rtol, case.atol) for got, want in pairs)


def _array(value: Any) -> Any:
    """A tensor as an array, and a sequence as a list of them. An empty optional is None."""
    if isinstance(value, list):
        return [_array(each) for each in value]
    if value is None:
        return None
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def main(kind: str = "auto", pattern: str = "") -> int:
    engine = pl.Engine(kind)
    counts = collections.Counter[str]()
    for case in cases():
        if not re.search(pattern, case.name):
            continue
        status, reason = outcome(case, engine)
        counts[status] += 1
        if reason:
            print(status, case.name, reason[:300], flush=True)
    print(f"onnx {onnx.__version__} on {engine.name}: {len(SUPPORTED)} operators, {dict(counts)}")
    return int("wrong" in counts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
