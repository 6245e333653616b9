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

SUPPORTED = {*OPERATORS, "Constant", "If", "Shape", "Size"}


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
            for got, expected in zip(prepared.run([*map(_array, inputs)]), map(_array, outputs), strict=True):
                assert (got.dtype, got.shape) == (expected.dtype, expected.shape), f"{got.dtype} {got.shape}"
                rtol = max(case.rtol, 2**-6) if got.dtype.name == "bfloat16" else case.rtol  # as ONNX's runner does
                np.testing.assert_allclose(got.astype("f8"), expected.astype("f8"), rtol, case.atol)
    except pl.Unimplemented as error:
        return "refused", " ".join(str(error).split())
    except Exception as error:
        if not _is_sound(case):
            return "unsound", "ONNX's own evaluator fails it too"
        if "Not equal to tolerance" in str(error) and _agrees_with_finer_results(case, prepared):
            return "rounded", "the expected values have rounding errors; it passes against more precise ones"
        return "wrong", " ".join(f"{type(error).__name__}: {error}".split())
    return "passed", ""


def _is_sound(case: Any) -> bool:
    """Whether ONNX's own evaluator passes the test."""
    inputs, outputs = case.data_sets[0]
    names = [value.name for value in case.model.graph.input]
    results = ReferenceEvaluator(case.model).run(None, dict(zip(names, map(_array, inputs))))
    return all(np.allclose(got, _array(want), case.rtol, case.atol, True) for got, want in zip(results, outputs))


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


def _array(value: Any) -> np.ndarray:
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
