"""The driver --eltwise. A problem is the dims of src."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.check.reference import reference
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.attributes import eltwise_name
from primlib.bench.notation.options import DIRECTION, DT, INPLACE, MB, TAG, Option, Values, number
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.formulas import USE_DST
from primlib.layout import MemoryDesc
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward, EltwiseOp

_LESS_ACCURATE = ("elu", "gelu_tanh", "log", "mish", "soft_relu", "swish", "tanh")
_VALUE_CANCELS = ("linear", "hardsigmoid", "hardswish")  # their formulas subtract terms of like size
_SLOPE_CANCELS = ("gelu_erf", "gelu_tanh", "hardswish", "mish", "swish")  # their derivatives do


class EltwiseDriver(Driver):
    name = "eltwise"
    op_class = EltwiseOp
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
    samples = (
        typical("--dt={dt} --tag={tag} --alg=relu {n}x{c}x{h}x{w}"),
        small("--dir=FWD_D,BWD_D --dt=f32,f16 --alg=relu 3x7x5 --tag=aBx8b 2x3x5"),
        larger("--dir=FWD_D,BWD_D --dt=f32,f16 --alg=relu,gelu_erf 3x19x7x5"),
        larger("--dir=FWD_D,BWD_D --dt=f8_e4m3 --alg=pow --alpha=1 --beta=1.3 --tag=aBx8b {n}x3x6"),
        larger("--dt=s32 --alg=relu {n}x17"),
    )

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        algorithm = values["alg"]
        is_backward = values["dir"] == "BWD_D"
        if algorithm.startswith("clip") and values["beta"] < values["alpha"]:
            return "a clip with beta below alpha"
        if algorithm in ("relu_dst", "elu_dst") and values["alpha"] < 0:
            return f"{algorithm} with a negative alpha"
        if algorithm == "round" and (is_backward or values["dt"] != "f32"):
            return "round is for forward f32"
        if is_backward and values["inplace"] and not algorithm.endswith("_dst"):
            return "backward in place is for the _dst algorithms"
        return ""

    def op(self, problem: ParsedProblem, values: Values) -> EltwiseOp:
        data = tensor(problem.tensors[0], values["dt"], values["tag"])
        parameters = {"algorithm": values["alg"], "alpha": values["alpha"], "beta": values["beta"]}
        if values["dir"] != "BWD_D":
            return EltwiseForward(data, **parameters)
        if values["alg"].endswith("_dst"):
            return EltwiseBackward(dst=data, **parameters)
        return EltwiseBackward(data, **parameters)

    def spell(self, op: EltwiseForward | EltwiseBackward) -> list[str]:
        data = next(iter(op.descs.values()))
        options = spell_options(
            dir="FWD_D" if isinstance(op, EltwiseForward) else "BWD_D",
            dt=data.dtype,
            tag=spell_tag(data),
            alg=eltwise_name(op.algorithm),
            alpha=op.alpha,
            beta=op.beta,
        )
        return [*options, spell_dims(data.dims)]

    def fill(self, op: EltwiseForward | EltwiseBackward, rng: np.random.Generator) -> Arrays:
        src = _telling_values(op, rng, op.descs[op.outputs[0].name].dims)
        if isinstance(op, EltwiseForward):
            return {"src": src}
        diff_dst = nonzero_integers(rng, op.diff_dst, 2)
        if not op.uses_dst:
            return {"diff_dst": diff_dst, "src": src}
        forward = EltwiseForward(MemoryDesc(src.shape), **op.parameters)
        return {"diff_dst": diff_dst, "dst": reference(forward, {"src": src})["dst"]}

    def tolerance(self, op: EltwiseOp, name: str, expected: np.ndarray) -> Tolerance:
        epsilon = EPSILON[op.descs[name].dtype]
        if not epsilon:
            return Tolerance(max_zeros=1)
        algorithm = op.algorithm.removesuffix(USE_DST)
        f32_error = 4e-5 if algorithm in _LESS_ACCURATE else 4e-6
        cancels = algorithm in (_VALUE_CANCELS if name == "dst" else _SLOPE_CANCELS)
        absolute = f32_error * max(1, abs(op.beta)) if cancels else 0
        is_constant = bool((expected.ravel() == expected.flat[:1]).all())
        return Tolerance(max(f32_error, epsilon), absolute, max_zeros=1 if is_constant else 0.65)


def _telling_values(op: EltwiseOp, rng: np.random.Generator, dims: tuple[int, ...]) -> np.ndarray:
    """Draw inputs on which an activation is likely to go wrong. Each element is of one of eight kinds."""
    kind = rng.integers(8, size=dims, dtype=np.int8)
    unit = rng.random(dims, np.float32)
    negative_share = 0.1 if op.algorithm.startswith(("log", "sqrt", "pow")) else 0.5
    sign = np.where(rng.random(dims, np.float32) < negative_share, -1, 1).astype(np.float32)
    alpha, beta = np.clip([op.alpha, op.beta], -1e30, 1e30).astype(np.float32)

    # Kinds 0 to 3 are multiples of a half, tiny values, values up to 10, and values near which `exp` overflows.
    halves = np.rint(unit * 20) / 2
    near_overflow = rng.choice(np.array([22, 44, 88], np.float32), dims) + unit
    magnitudes: list[np.ndarray] = [halves, unit / 100, unit * 10, near_overflow]
    values = sign * np.select([kind == 0, kind == 1, kind == 2, kind == 3], magnitudes, default=unit * 2)
    # Kind 4 is alpha or beta itself.
    values = np.where(kind == 4, np.where(unit < 0.5, alpha, beta), values)
    # Kinds 5 to 7 lie where the function bends, which for most is between -2 and 2.
    if op.algorithm.startswith("clip"):
        return np.where(kind > 4, alpha + (beta - alpha) * unit, values)
    if op.algorithm.startswith("hard") and alpha:
        return np.where(kind > 4, (0.01 + 0.98 * unit - beta) / alpha, values)
    return values
