"""--reorder"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays
from primlib.bench.driver import Driver, tensor
from primlib.bench.options import Option, Values, dtype, natural, tag
from primlib.bench.problems import Problem, parse_dims
from primlib.primitives.reorder import Reorder


class ReorderDriver(Driver):
    name, family = "reorder", Reorder
    options = (
        *(Option(name, "f32", dtype) for name in ("sdt", "ddt")),
        *(Option(name, "abx", tag) for name in ("stag", "dtag")),
        Option("oflag", "", str, unbuilt="compensation sums"),
        Option("runtime-dim-mask", "0", natural, unbuilt="run-time dims"),
    )

    def parse(self, text: str, mb: int) -> Problem:
        return parse_dims(text, mb, 1)

    def invalid(self, problem: Problem, values: Values) -> str:
        shifted = [entry[0] for entry in values["attr-zero-points"]]
        if any(name in shifted and values[option][0] not in "su" for name, option in [("src", "sdt"), ("dst", "ddt")]):
            return "a zero point on a float tensor"
        if "dst" in shifted and any(entry[0] == "sum" for entry in values["attr-post-ops"]):
            return "a dst zero point with a sum post-op"
        return ""

    def op(self, problem: Problem, values: Values) -> Reorder:
        dims = problem.tensors[0]
        return Reorder(tensor(dims, values["sdt"], values["stag"]), tensor(dims, values["ddt"], values["dtag"]))

    def fill(self, op: Reorder, rng: np.random.Generator) -> Arrays:
        """Steps of 1/64 round in 16 bits, halves tie in integers, and the widest values saturate or overflow."""
        steps = rng.choice(np.array([1 / 64, 1 / 64, 1 / 2, 9], np.float32), op.src.dims)
        values = rng.integers(-8191, 8192, op.src.dims, np.int32).astype(np.float32) * steps
        return {"src": abs(values) if op.src.dtype == "u8" else values}

    def tolerance(self, op: Reorder, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(zeros=0.8, ties=False)
