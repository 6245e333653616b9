"""The driver --pool. A problem is a descriptor with a window."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers, is_wide
from primlib.bench.check.reference import reference
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import DIRECTION, DT_PAIR, MB, TAG, Option, Values, abbreviation
from primlib.bench.notation.problems import WINDOW_LETTERS, ParsedProblem, parse_descriptor, spell_window
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.pool import Pool, PoolBackward, PoolForward

_ALGORITHMS = {"max": "max", "avg_p": "avg_include_padding", "avg_np": "avg_exclude_padding"}


class PoolDriver(Driver):
    name = "pool"
    op_class = Pool
    example = "ic64ih112kh3sh2ph1"
    options = (DIRECTION, DT_PAIR, TAG, Option("alg", "max", abbreviation(_ALGORITHMS, "pooling_")), MB)
    samples = (
        typical("--dt={dt} --tag={tag} --alg=max mb{n}ic{c}_ih{h}oh{h}kh3ph1_iw{w}ow{w}kw3pw1"),
        small("--dir=FWD_D,BWD_D --tag=abx,axb --alg=max,avg_np mb{n}ic4ih8kh3sh2ph1"),
        small("--dir=FWD_D,BWD_D --tag=abx,axb --alg=max,avg_np mb{n}ic5ih5kh5", n=1),
        larger("--dir=FWD_D,BWD_D --tag=abx,axb --alg=max,avg_np mb3ic20ih16kh3sh2ph1 mb2ic19ih7kh7"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        return parse_descriptor(text, mb, {}, WINDOW_LETTERS)

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        axes = zip(problem.window["padding"], problem.spatial("k"))
        if values["alg"] == "avg_np" and any(max(padding) >= kernel for padding, kernel in axes):
            return "avg_np with padding as large as the kernel"
        return ""

    def op(self, problem: ParsedProblem, values: Values) -> Pool:
        src = tensor(problem.image("i"), values["dt"][0], values["tag"])
        dst = tensor(problem.image("o"), values["dt"][1], "any")
        parameters = {**problem.window, "algorithm": _ALGORITHMS[values["alg"]], "kernel": problem.spatial("k")}
        if values["dir"] == "BWD_D":
            return PoolBackward(src, dst, **parameters)
        return PoolForward(src, dst, training=values["dir"] == "FWD_D", **parameters)

    def spell(self, op: PoolForward | PoolBackward) -> list[str]:
        if isinstance(op, PoolForward):
            src, dst = op.src, op.dst
            direction = "FWD_D" if op.training else "FWD_I"
        else:
            src, dst = op.diff_src, op.diff_dst
            direction = "BWD_D"
        options = spell_options(dir=direction, dt=[src.dtype, dst.dtype], tag=spell_tag(src), alg=op.algorithm)
        return [*options, spell_window({"mb": src.dims[0], "ic": src.dims[1]}, op.axes)]

    def fill(self, op: PoolForward | PoolBackward, rng: np.random.Generator) -> Arrays:
        """An average gets no negative values, so that it does not cancel."""
        high = 2048 if all(is_wide(desc) for name, desc in op.descs.items() if name != "workspace") else 32
        low = -high if op.algorithm == "max" else 0
        if isinstance(op, PoolForward):
            return {"src": integers(rng, op.src, low, high)}
        arrays = {"diff_dst": integers(rng, op.diff_dst, low, high)}
        if op.workspace:
            forward = PoolForward(op.diff_src, training=True, **op.parameters)
            arrays["workspace"] = reference(forward, self.fill(forward, rng))["workspace"]
        return arrays

    def tolerance(self, op: Pool, name: str, expected: np.ndarray) -> Tolerance:
        relative = 0 if op.algorithm == "max" else 10 * EPSILON[op.descs[name].dtype]
        return Tolerance(relative, max_zeros=0.99 if name == "dst" else 1)
