"""--eltwise"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.parse.attributes import eltwise_name
from primlib.bench.parse.options import DIRECTION, DT, INPLACE, MB, TAG, Option, Values, number
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.run.reference import reference
from primlib.bench.spelling import spell_options, spell_tag
from primlib.formulas import USE_DST
from primlib.layout import MemoryDesc
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward, EltwiseOp

_LOOSE = ("elu", "gelu_tanh", "log", "mish", "soft_relu", "swish", "tanh")
_CANCELS = ("linear", "hardsigmoid", "hardswish")
_SLOPE_CANCELS = ("gelu_erf", "gelu_tanh", "hardswish", "mish", "swish")


class EltwiseDriver(Driver):
    name, family = "eltwise", EltwiseOp
    example = "8x64x56x56"
    options = (
        DIRECTION,
        DT,
        TAG,
        Option("alg", "relu", eltwise_name),
        Option("alpha", "0", number),
        Option("beta", "0", number),
        MB,
        INPLACE,
    )

    def invalid(self, problem: Problem, values: Values) -> str:
        algorithm, backward = values["alg"], values["dir"] == "BWD_D"
        if algorithm.startswith("clip") and values["beta"] < values["alpha"]:
            return "a clip with beta below alpha"
        if algorithm in ("relu_dst", "elu_dst") and values["alpha"] < 0:
            return f"{algorithm} with a negative alpha"
        if algorithm == "round" and (backward or values["dt"] != "f32"):
            return "round is for forward f32"
        if backward and values["inplace"] and not algorithm.endswith("_dst"):
            return "backward in place is for the _dst algorithms"
        return ""

    def op(self, problem: Problem, values: Values) -> EltwiseOp:
        data = tensor(problem.tensors[0], values["dt"], values["tag"])
        parameters = {"algorithm": values["alg"], "alpha": values["alpha"], "beta": values["beta"]}
        if values["dir"] != "BWD_D":
            return EltwiseForward(data, **parameters)
        if values["alg"].endswith("_dst"):
            return EltwiseBackward(dst=data, **parameters)
        return EltwiseBackward(data, **parameters)

    def spell(self, op: EltwiseForward | EltwiseBackward) -> list[str]:
        data, direction = next(iter(op.descs.values())), "FWD_D" if isinstance(op, EltwiseForward) else "BWD_D"
        options = spell_options(dir=direction, dt=data.dtype, tag=spell_tag(data), alg=eltwise_name(op.algorithm))
        return [*options, *spell_options(alpha=op.alpha, beta=op.beta), spell_dims(data.dims)]

    def fill(self, op: EltwiseForward | EltwiseBackward, rng: np.random.Generator) -> Arrays:
        src = _probes(op, rng, op.descs[op.outputs[0].name].dims)
        if isinstance(op, EltwiseForward):
            return {"src": src}
        arrays = {"diff_dst": nonzero_integers(rng, op.diff_dst, 2)}
        if not op.uses_dst:
            return arrays | {"src": src}
        return arrays | reference(EltwiseForward(MemoryDesc(src.shape), **op.parameters), {"src": src})

    def tolerance(self, op: EltwiseOp, name: str, expected: np.ndarray) -> Tolerance:
        algorithm, epsilon = op.algorithm.removesuffix(USE_DST), EPSILON[op.descs[name].dtype]
        if not epsilon:
            return Tolerance(zeros=1)
        in_f32 = 4e-5 if algorithm in _LOOSE else 4e-6
        cancels = algorithm in (_CANCELS if name == "dst" else _SLOPE_CANCELS)
        is_constant = bool((expected.ravel() == expected.flat[:1]).all())
        absolute = in_f32 * max(1, abs(op.beta)) if cancels else 0
        return Tolerance(max(in_f32, epsilon), absolute, zeros=1 if is_constant else 0.65)


def _probes(op: EltwiseOp, rng: np.random.Generator, dims: tuple[int, ...]) -> np.ndarray:
    """Integers, fractions, the edges where exp overflows, alpha and beta, and the range where the function bends."""
    kind, unit = rng.integers(8, size=dims, dtype=np.int8), rng.random(dims, np.float32)
    negatives = 0.1 if op.algorithm.startswith(("log", "sqrt", "pow")) else 0.5
    sign = np.where(rng.random(dims, np.float32) < negatives, -1, 1)
    alpha, beta = np.clip([op.alpha, op.beta], -1e30, 1e30).astype(np.float32)
    edges = rng.choice(np.array([22, 44, 88], np.float32), dims) + unit
    values = sign.astype(np.float32) * np.select(
        [kind == 0, kind == 1, kind == 2, kind == 3], [np.rint(unit * 20) / 2, unit / 100, unit * 10, edges], unit * 2
    )
    values = np.where(kind == 4, np.where(unit < 0.5, alpha, beta), values)
    if op.algorithm.startswith("clip"):
        return np.where(kind > 4, alpha + (beta - alpha) * unit, values)
    if op.algorithm.startswith("hard") and alpha:
        return np.where(kind > 4, (0.01 + 0.98 * unit - beta) / alpha, values)
    return values
