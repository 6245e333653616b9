"""--pool"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import DIGITS, Arrays, integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.parse.options import DIRECTION, DT_PAIR, MB, TAG, Option, Values, abbreviation
from primlib.bench.parse.problems import Problem, parse_descriptor, spell_window
from primlib.bench.run.reference import reference
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.pool import Pool, PoolBackward, PoolForward

_ALGORITHMS = {"max": "max", "avg_p": "avg_include_padding", "avg_np": "avg_exclude_padding"}


class PoolDriver(Driver):
    name, family = "pool", Pool
    example = "ic64ih112kh3sh2ph1"
    options = (DIRECTION, DT_PAIR, TAG, Option("alg", "max", abbreviation(_ALGORITHMS, "pooling_")), MB)

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {}, "iokspd")

    def invalid(self, problem: Problem, values: Values) -> str:
        padded = any(max(pair) >= k for pair, k in zip(problem.window["padding"], problem.spatial("k")))
        return "avg_np with padding as large as the kernel" if values["alg"] == "avg_np" and padded else ""

    def op(self, problem: Problem, values: Values) -> Pool:
        src = tensor(problem.image("i"), values["dt"][0], values["tag"])
        dst = tensor(problem.image("o"), values["dt"][1], "any")
        parameters = {**problem.window, "algorithm": _ALGORITHMS[values["alg"]], "kernel": problem.spatial("k")}
        if values["dir"] == "BWD_D":
            return PoolBackward(src, dst, **parameters)
        return PoolForward(src, dst, training=values["dir"] == "FWD_D", **parameters)

    def spell(self, op: PoolForward | PoolBackward) -> list[str]:
        if isinstance(op, PoolForward):
            src, dst, direction = op.src, op.dst, "FWD_D" if op.training else "FWD_I"
        else:
            src, dst, direction = op.diff_src, op.diff_dst, "BWD_D"
        options = spell_options(dir=direction, dt=[src.dtype, dst.dtype], tag=spell_tag(src), alg=op.algorithm)
        return [*options, spell_window({"mb": src.dims[0], "ic": src.dims[1]}, op.axes)]

    def fill(self, op: PoolForward | PoolBackward, rng: np.random.Generator) -> Arrays:
        high = 2048 if all(DIGITS[desc.dtype] == 24 for name, desc in op.descs.items() if name != "workspace") else 32
        low = -high if op.algorithm == "max" else 0
        if isinstance(op, PoolForward):
            return {"src": integers(rng, op.src, low, high)}
        arrays = {"diff_dst": integers(rng, op.diff_dst, low, high)}
        if op.workspace:
            forward = PoolForward(op.diff_src, training=True, **op.parameters)
            arrays["workspace"] = reference(forward, self.fill(forward, rng))["workspace"]
        return arrays

    def tolerance(self, op: Pool, name: str, expected: np.ndarray) -> Tolerance:
        threshold = 0 if op.algorithm == "max" else 10 * EPSILON[op.descs[name].dtype]
        return Tolerance(threshold, zeros=0.99 if name == "dst" else 1)
