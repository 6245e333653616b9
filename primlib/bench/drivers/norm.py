"""--bnorm, --gnorm and --lnorm"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance, largest
from primlib.bench.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, in_place_fault, tensor
from primlib.bench.parse.options import (
    DT_PAIR,
    INPLACE,
    MB,
    Option,
    Values,
    direction,
    dtype,
    fields,
    flags,
    number,
    optional_tag,
    tag,
)
from primlib.bench.parse.problems import Problem, parse_descriptor, spell_descriptor, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives import norm
from primlib.primitives.norm import STATISTICS, Norm, NormBackward, NormForward

_EPSILON = 1 / 16
_DIRECTION = direction("FWD_D", "FWD_I", "BWD_D", "BWD_DW")
_TAGS = Option("tag", "abx", fields(tag, 2, shared=True))


class NormDriver(Driver):
    forward: ClassVar[type[NormForward]]
    threshold = 6e-7

    def shape(self, problem: Problem) -> tuple[tuple[int, ...], int]:
        """The dims of src, and the length of scale and shift."""
        return problem.image("i"), problem.keys["ic"]

    def own_fields(self, problem: Problem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        """The parameters and tensors that set this norm apart."""
        raise NotImplementedError

    def own_words(self, op: Any) -> list[str]:
        """The options that give those back, and the problem."""
        raise NotImplementedError

    def invalid(self, problem: Problem, values: Values) -> str:
        return in_place_fault(values, values["dt"], values["tag"])

    def op(self, problem: Problem, values: Values) -> Op:
        dims, channels = self.shape(problem)
        src, dst = (tensor(dims, dtype, tag) for dtype, tag in zip(values["dt"], values["tag"]))
        weights = tensor([channels], values.get("ss_dt", "f32"), "a")
        given = {name: weights for name, flag in (("scale", "C"), ("shift", "H")) if flag in values["flags"]}
        others: dict[str, Any] = given | self.own_fields(problem, values, src)
        op = self.forward(src, dst, global_stats="G" in values["flags"], training=values["dir"] != "FWD_I", **others)
        if values["dir"].startswith("FWD"):
            return op
        return op.backward("weights" if given and values["dir"] == "BWD_DW" else "data")

    def spell(self, op: NormForward | NormBackward) -> list[str]:
        names = {name.removeprefix("diff_") for name in op.descs}
        if isinstance(op, NormForward):
            dst, direction = op.dst, "FWD_D" if op.training else "FWD_I"
        else:
            dst, direction = op.diff_dst, "BWD_DW" if op.diff_scale or op.diff_shift else "BWD_D"
        letters = {"G": op.global_stats, "C": "scale" in names, "H": "shift" in names, "A": "src_1" in names}
        letters |= {"R": op.is_rectified and "src_1" not in names, "M": not op.is_centred}
        tensors = spell_options(dt=[op.src.dtype, dst.dtype], tag=[spell_tag(op.src), spell_tag(dst)])
        options = spell_options(dir=direction, flags="".join(filter(letters.get, letters)))
        return [*tensors, *options, *self.own_words(op)]

    def fill(self, op: Norm, rng: np.random.Generator) -> Arrays:
        """A row's mean is an integer, and exact. No result is so near 0 that rounding decides a ReLU."""
        reach, widest = (3, 1) if op.src.dtype.startswith("f8") else (8, 3)  # f8_e5m2 holds the integers only to 8
        mean = rng.choice([*range(-reach, 0), *range(1, reach + 1)], op.rows) + (32 if op.src.dtype == "u8" else 0)
        spread = rng.integers(1, widest + 1, op.rows)
        makers = {
            "src": lambda desc: _around(op, rng, mean, spread),
            "mean": lambda desc: mean.reshape(desc.dims) + 0.5,
            "variance": lambda desc: 8 * spread.reshape(desc.dims) ** 2,
            "scale": lambda desc: rng.choice([-2, 1.5, 2, 3], desc.dims),
            "shift": lambda desc: rng.choice([-1.375, -0.125, 0.375, 1.125], desc.dims),
            "workspace": lambda desc: rng.integers(2, size=desc.dims, dtype=np.uint8),
            **dict.fromkeys(("src_1", "diff_dst"), lambda desc: nonzero_integers(rng, desc, 4)),
        }
        outputs = {output.name for output in op.outputs}
        return {name: makers[name](desc) for name, desc in op.descs.items() if name not in outputs}

    def tolerance(self, op: Norm, name: str, expected: np.ndarray) -> Tolerance:
        """The terms of a result can cancel, so an error passes that is small beside them. A narrow type rounds once."""
        epsilon, zeros = EPSILON[op.descs[name].dtype], 0.7 if op.is_rectified else None
        if not epsilon:
            return Tolerance(zeros=zeros)
        if name in STATISTICS:
            return Tolerance(self.threshold)
        is_weight = name in ("diff_scale", "diff_shift")
        threshold, terms = (5e-6, math.sqrt(op.src.size / max(1, expected.size))) if is_weight else (self.threshold, 4)
        return Tolerance(max(threshold, epsilon), threshold * max(terms, largest(expected)), zeros)


def _around(op: Norm, rng: np.random.Generator, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Each row is its mean plus its spread times small integers that sum to 0, shuffled."""
    count, rank = math.prod(op.extents), op.src.ndim
    steps = np.resize(np.array([2, -2, 3, -3, 4, -4], np.int8), count)
    if count % 2:
        steps[-3:] = [4, -2, -2] if count > 1 else 0
    rows = rng.permuted(np.broadcast_to(steps, (*op.rows, count)), axis=-1)
    rows = rows * spread[..., None].astype(np.int8) + mean[..., None].astype(np.int8)
    order = [axis + half for axis in range(rank) for half in (0, rank)]
    return rows.reshape(*op.rows, *op.extents).transpose(order).reshape(op.src.dims)


def _spell_image(op: Norm, **keys: int) -> str:
    mb, ic, *spatial = op.src.dims
    return spell_descriptor({**keys, "mb": mb, "ic": ic, "eps": op.epsilon}, i=spatial)


class BatchNormDriver(NormDriver):
    name, family, forward = "bnorm", norm.BatchNormOp, norm.BatchNormForward
    example = "ic64ih56eps1e-5"
    options = (_DIRECTION, DT_PAIR, _TAGS, Option("flags", "", flags("GCHRA")), MB, INPLACE)

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"eps": _EPSILON}, "i")

    def own_fields(self, problem: Problem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        adds = "A" in values["flags"]
        return {"epsilon": problem.keys["eps"], "relu": adds or "R" in values["flags"], "src_1": src if adds else None}

    def own_words(self, op: norm.BatchNormOp) -> list[str]:
        return [_spell_image(op)]


class GroupNormDriver(NormDriver):
    name, family, forward = "gnorm", norm.GroupNorm, norm.GroupNormForward
    example = "g4ic64ih56eps1e-5"
    options = (_DIRECTION, DT_PAIR, _TAGS, Option("flags", "", flags("GCH")), MB, INPLACE)

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"g": None, "eps": _EPSILON}, "i")

    def own_fields(self, problem: Problem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        return {"epsilon": problem.keys["eps"], "groups": problem.keys["g"]}

    def own_words(self, op: norm.GroupNorm) -> list[str]:
        return [_spell_image(op, g=op.groups)]


class LayerNormDriver(NormDriver):
    name, family, forward = "lnorm", norm.LayerNorm, norm.LayerNormForward
    example = "8x128x768"
    threshold = 5e-7
    options = (
        _DIRECTION,
        DT_PAIR,
        Option("tag", "abx", lambda text: fields(tag, 2)(text if ":" in text else f"{text}:any")),
        Option("stat_tag", "any", optional_tag),
        Option("ss_dt", "f32", dtype),
        Option("flags", "", flags("GCHM")),
        Option("eps", str(_EPSILON), number),
        INPLACE,
    )

    def shape(self, problem: Problem) -> tuple[tuple[int, ...], int]:
        return problem.tensors[0], problem.tensors[0][-1]

    def own_fields(self, problem: Problem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        rms, has_statistics = "M" in values["flags"], "G" in values["flags"] or values["dir"] != "FWD_I"
        desc = tensor(src.dims[:-1] or [1], "f64" if src.dtype == "f64" else "f32", values["stat_tag"] or "any")
        return {"epsilon": values["eps"], "rms": rms, **dict.fromkeys(STATISTICS[rms:] * has_statistics, desc)}

    def own_words(self, op: norm.LayerNorm) -> list[str]:
        weights = next((desc.dtype for name, desc in op.descs.items() if name.endswith(("scale", "shift"))), None)
        layout = spell_tag(op.descs["variance"]) if "variance" in op.descs else None
        return [*spell_options(stat_tag=layout, ss_dt=weights, eps=op.epsilon), spell_dims(op.src.dims)]
