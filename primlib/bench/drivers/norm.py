"""The drivers --bnorm, --gnorm and --lnorm, for batch, group and layer normalization.

The letters of --flags are benchdnn's: G (the statistics are given), C (a scale), H (a shift), R (then a ReLU),
A (then add src_1, and a ReLU) and M (RMS normalization, which subtracts no mean).
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance, largest
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical, why_not_in_place
from primlib.bench.notation.options import (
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
    strides,
    tag,
)
from primlib.bench.notation.problems import ParsedProblem, parse_descriptor, spell_descriptor, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives import norm
from primlib.primitives.norm import STATISTICS, Norm, NormBackward, NormForward

_DEFAULT_EPSILON = 1 / 16
# BWD_DW also computes the gradients of scale and shift.
_DIRECTION = direction("FWD_D", "FWD_I", "BWD_D", "BWD_DW", bwd_w="BWD_DW", bwd_wb="BWD_DW")
_TAGS = Option("tag", "abx", fields(tag, 2, shared=True))


class NormDriver(Driver):
    """What the three drivers share. A "row" is the set of elements that have one mean and one variance."""

    forward: ClassVar[type[NormForward]]
    f32_error = 6e-7  # the relative error that an f32 output may have

    def shape(self, problem: ParsedProblem) -> tuple[tuple[int, ...], int]:
        """Return the dims of src, and the length of scale and shift."""
        return problem.image("i"), problem.keys["ic"]

    def extra_arguments(self, problem: ParsedProblem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        """Return the forward op's parameters and tensors that set this norm apart from the other two."""
        raise NotImplementedError

    def spell_extras(self, op: Any) -> list[str]:
        """Return the options that give `extra_arguments` back, and then the problem string."""
        raise NotImplementedError

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        return why_not_in_place(values, values["dt"], values["tag"])

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        dims, channels = self.shape(problem)
        src_strides, dst_strides = values.get("strides", [(), ()])
        src = tensor(dims, values["dt"][0], values["tag"][0], src_strides)
        dst = tensor(dims, values["dt"][1], values["tag"][1], dst_strides)
        per_channel = tensor([channels], values.get("ss_dt", "f32"), "a")
        op = self.forward(
            src,
            dst,
            scale=per_channel if "C" in values["flags"] else None,
            shift=per_channel if "H" in values["flags"] else None,
            global_stats="G" in values["flags"],
            training=values["dir"] != "FWD_I",
            **self.extra_arguments(problem, values, src),
        )
        if values["dir"].startswith("FWD"):
            return op
        has_weights = op.scale or op.shift
        return op.backward("weights" if has_weights and values["dir"] == "BWD_DW" else "data")

    def spell(self, op: NormForward | NormBackward) -> list[str]:
        if isinstance(op, NormForward):
            dst = op.dst
            pass_name = "FWD_D" if op.training else "FWD_I"
        else:
            dst = op.diff_dst
            pass_name = "BWD_DW" if op.diff_scale or op.diff_shift else "BWD_D"
        options = spell_options(
            dt=[op.src.dtype, dst.dtype],
            tag=[spell_tag(op.src), spell_tag(dst)],
            dir=pass_name,
            flags=_spell_flags(op),
        )
        return [*options, *self.spell_extras(op)]

    def fill(self, op: Norm, rng: np.random.Generator) -> Arrays:
        """A row's mean is an integer, and exact. No result is so near 0 that rounding decides a ReLU."""
        is_f8 = op.src.dtype.startswith("f8")  # f8_e5m2 holds the integers only up to 8
        max_mean = 3 if is_f8 else 8
        max_spread = 1 if is_f8 else 3
        mean = rng.choice([*range(-max_mean, 0), *range(1, max_mean + 1)], op.rows)
        if op.src.dtype == "u8":
            mean += 32
        spread = rng.integers(1, max_spread + 1, op.rows)
        makers = {
            "src": lambda desc: _rows_around(op, rng, mean, spread),
            "mean": lambda desc: mean.reshape(desc.dims) + 0.5,
            "variance": lambda desc: 8 * spread.reshape(desc.dims) ** 2,
            "scale": lambda desc: rng.choice([-2, 1.5, 2, 3], desc.dims),
            "shift": lambda desc: rng.choice([-1.375, -0.125, 0.375, 1.125], desc.dims),
            "workspace": lambda desc: rng.integers(2, size=desc.dims, dtype=np.uint8),
            "src_1": lambda desc: nonzero_integers(rng, desc, 4),
            "diff_dst": lambda desc: nonzero_integers(rng, desc, 4),
        }
        outputs = {output.name for output in op.outputs}
        return {name: makers[name](desc) for name, desc in op.descs.items() if name not in outputs}

    def tolerance(self, op: Norm, name: str, expected: np.ndarray) -> Tolerance:
        """The terms of a result can cancel, so an error passes that is small beside them. A narrow type rounds once."""
        epsilon = EPSILON[op.descs[name].dtype]
        max_zeros = 0.7 if op.is_rectified else None
        if not epsilon:
            return Tolerance(max_zeros=max_zeros)
        if name in STATISTICS:
            return Tolerance(self.f32_error)
        if name in ("diff_scale", "diff_shift"):
            error = 5e-6
            size_of_terms = math.sqrt(op.src.size / max(1, expected.size))
        else:
            error = self.f32_error
            size_of_terms = 4
        return Tolerance(max(error, epsilon), error * max(size_of_terms, largest(expected)), max_zeros)


def _spell_flags(op: NormForward | NormBackward) -> str:
    names = {name.removeprefix("diff_") for name in op.descs}
    is_set = {
        "G": op.global_stats,
        "C": "scale" in names,
        "H": "shift" in names,
        "A": "src_1" in names,
        "R": op.is_rectified and "src_1" not in names,
        "M": not op.is_centred,
    }
    return "".join(letter for letter in is_set if is_set[letter])


def _rows_around(op: Norm, rng: np.random.Generator, mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Make a src in which each row is its mean, plus its spread times shuffled small integers that sum to 0."""
    length = math.prod(op.extents)
    steps = np.resize(np.array([2, -2, 3, -3, 4, -4], np.int8), length)
    if length == 1:
        steps[0] = 0
    elif length % 2:
        steps[-3:] = [4, -2, -2]
    rows = rng.permuted(np.broadcast_to(steps, (*op.rows, length)), axis=-1)
    rows = rows * spread[..., None].astype(np.int8) + mean[..., None].astype(np.int8)
    # Each dim of src is a count of rows times an extent within the row, so those two axes go side by side.
    rank = op.src.ndim
    interleaved = [axis for dim in range(rank) for axis in (dim, rank + dim)]
    return rows.reshape(*op.rows, *op.extents).transpose(interleaved).reshape(op.src.dims)


def _spell_image(op: Norm, **keys: int) -> str:
    mb, ic, *spatial = op.src.dims
    return spell_descriptor({**keys, "mb": mb, "ic": ic, "eps": op.epsilon}, i=spatial)


class BatchNormDriver(NormDriver):
    name = "bnorm"
    op_class = norm.BatchNormOp
    forward = norm.BatchNormForward
    example = "ic64ih56eps1e-5"
    options = (_DIRECTION, DT_PAIR, _TAGS, strides(2), Option("flags", "", flags("GCHRA")), MB, INPLACE)
    samples = (
        typical("--dt={dt} --tag={tag} --flags=CHA mb{n}ic{c}ih{h}iw{w}eps1e-5"),
        small("--flags=CHA --dir=FWD_D,BWD_DW mb17ic3iw2"),
        larger("--flags=CHA --dir=FWD_D,BWD_DW --tag=abx,axb mb17ic12iw301"),
        larger("--flags=CH --dir=FWD_D,BWD_DW mb{n}ic3iw7"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        return parse_descriptor(text, mb, {"eps": _DEFAULT_EPSILON}, "i")

    def extra_arguments(self, problem: ParsedProblem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        adds = "A" in values["flags"]
        return {"epsilon": problem.keys["eps"], "relu": adds or "R" in values["flags"], "src_1": src if adds else None}

    def spell_extras(self, op: norm.BatchNormOp) -> list[str]:
        return [_spell_image(op)]


class GroupNormDriver(NormDriver):
    name = "gnorm"
    op_class = norm.GroupNorm
    forward = norm.GroupNormForward
    example = "g4ic64ih56eps1e-5"
    options = (_DIRECTION, DT_PAIR, _TAGS, Option("flags", "", flags("GCH")), MB, INPLACE)
    samples = (
        typical("--dt={dt} --tag={tag} --flags=CH g2mb{n}ic{c}ih{h}iw{w}eps1e-5"),
        small("--flags=CH --dir=FWD_D,BWD_DW --tag=axb g2mb2ic6iw3 --dir=FWD_D g8mb1ic16iw16"),
        larger("--flags=CH --dir=FWD_D,BWD_DW --tag=abx,axb g6mb2ic18iw20"),
        larger("--dir=FWD_D,BWD_D g2mb{n}ic6iw3"),
        larger("--dir=FWD_D,BWD_D --tag=aBx8b g4mb{n}ic12iw3"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        return parse_descriptor(text, mb, {"g": None, "eps": _DEFAULT_EPSILON}, "i")

    def extra_arguments(self, problem: ParsedProblem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        return {"epsilon": problem.keys["eps"], "groups": problem.keys["g"]}

    def spell_extras(self, op: norm.GroupNorm) -> list[str]:
        return [_spell_image(op, g=op.groups)]


def _parse_layer_norm_tags(text: str) -> tuple[str, str]:
    """Read SRC[:DST]. Unlike in the other two drivers, a single tag leaves dst's layout open."""
    return fields(tag, 2)(text if ":" in text else f"{text}:any")


class LayerNormDriver(NormDriver):
    name = "lnorm"
    op_class = norm.LayerNorm
    forward = norm.LayerNormForward
    f32_error = 5e-7
    example = "8x128x768"
    options = (
        _DIRECTION,
        DT_PAIR,
        Option("tag", "abx", _parse_layer_norm_tags),
        Option("stat_tag", "any", optional_tag),  # the layout of mean and variance
        Option("ss_dt", "f32", dtype),  # the type of scale and shift
        Option("flags", "", flags("GCHM")),
        Option("eps", str(_DEFAULT_EPSILON), number),
        INPLACE,
    )
    samples = (
        typical("--dt={dt} --flags=CH --eps=1e-5 {n}x{c}x{h}x{w}"),
        small("--flags=CH --dir=FWD_D,BWD_DW {n}x19", n=5),
        larger("--flags=CH --dir=FWD_D,BWD_DW --dt=f32,bf16 130x200"),
    )

    def shape(self, problem: ParsedProblem) -> tuple[tuple[int, ...], int]:
        [dims] = problem.tensors
        return dims, dims[-1]

    def extra_arguments(self, problem: ParsedProblem, values: Values, src: MemoryDesc) -> dict[str, Any]:
        rms = "M" in values["flags"]
        arguments: dict[str, Any] = {"epsilon": values["eps"], "rms": rms}
        per_row = tensor(src.dims[:-1] or [1], "f64" if src.dtype == "f64" else "f32", values["stat_tag"] or "any")
        if "G" in values["flags"] or values["dir"] != "FWD_I":
            arguments["variance"] = per_row
            arguments["mean"] = None if rms else per_row
        return arguments

    def spell_extras(self, op: norm.LayerNorm) -> list[str]:
        weight_types = [desc.dtype for name, desc in op.descs.items() if name.endswith(("scale", "shift"))]
        options = spell_options(
            stat_tag=spell_tag(op.descs["variance"]) if "variance" in op.descs else None,
            ss_dt=weight_types[0] if weight_types else None,
            eps=op.epsilon,
        )
        return [*options, spell_dims(op.src.dims)]
