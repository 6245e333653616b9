"""--reorder"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays
from primlib.bench.driver import Driver, bits, tensor, to_mask
from primlib.bench.parse.options import DDT, SDT, STAG, Option, Values, natural, tag
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.dtypes import DTYPES
from primlib.primitives.reorder import Reorder


class ReorderDriver(Driver):
    name, family = "reorder", Reorder
    example = "8x64x56x56"
    options = (
        SDT,
        DDT,
        STAG,
        Option("dtag", "abx", tag),
        Option("oflag", "", str, unbuilt="compensation sums"),
        Option("runtime-dim-mask", "0", natural),
    )

    def invalid(self, problem: Problem, values: Values) -> str:
        shifted = [entry[0] for entry in values["attr-zero-points"]]
        if any(name in shifted and values[option][0] not in "su" for name, option in [("src", "sdt"), ("dst", "ddt")]):
            return "a zero point on a float tensor"
        if "dst" in shifted and any(entry[0] == "sum" for entry in values["attr-post-ops"]):
            return "a dst zero point with a sum post-op"
        return ""

    def op(self, problem: Problem, values: Values) -> Reorder:
        dims = problem.tensors[0]
        op = Reorder(tensor(dims, values["sdt"], values["stag"]), tensor(dims, values["ddt"], values["dtag"]))
        return op.with_runtime(dict.fromkeys(op.descs, bits(values["runtime-dim-mask"], len(dims))))

    def spell(self, op: Reorder) -> list[str]:
        mask = {"runtime-dim-mask": to_mask(op.runtime.get("src", ()))}
        tensors = spell_options(sdt=op.src.dtype, ddt=op.dst.dtype, stag=spell_tag(op.src), dtag=spell_tag(op.dst))
        return [*tensors, *spell_options(**mask), spell_dims(op.src.dims)]

    def fill(self, op: Reorder, rng: np.random.Generator) -> Arrays:
        """Steps of 1/64 round in 16 bits, halves tie in integers, and the widest values saturate or overflow."""
        steps = rng.choice(np.array([1 / 64, 1 / 64, 1 / 2, 9], np.float32), op.src.dims)
        values = rng.integers(-8191, 8192, op.src.dims, np.int32).astype(np.float32) * steps
        highest = DTYPES[op.src.dtype].highest
        values = np.fmod(values, highest + 1) if highest < 2**9 else values  # or nearly all would saturate in src
        return {"src": abs(values) if op.src.dtype in ("u8", "u4") else values}

    def tolerance(self, op: Reorder, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(zeros=0.8, ties=False)
