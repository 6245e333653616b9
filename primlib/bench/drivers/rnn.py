"""The driver --rnn. A problem is a descriptor such as `l2t30mb64sic512`, with these keys:

l    the layers     sic  the channels of src_iter      dhc  the hidden channels
t    the steps      slc  the channels of src_layer     dic  the channels of dst_iter
"""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance, largest
from primlib.bench.check.data import Arrays, integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import (
    MB,
    QUOTES,
    Option,
    Values,
    boolean,
    choice,
    fields,
    flags,
    natural,
    number,
    tag,
)
from primlib.bench.notation.problems import DEFAULT_MB, ParsedProblem, split_name
from primlib.bench.notation.spelling import spell_options
from primlib.dtypes import DTYPES, FLOATS
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.primitives.rnn import DIRECTIONS, GATES, Rnn, RnnBackward, RnnForward

_ALGORITHMS = {(name if name.startswith("lbr") else f"vanilla_{name}").upper(): name for name in GATES}
_KEYS = ("l", "t", "mb", "sic", "slc", "dhc", "dic")
_ERROR = 1e-5  # of an output in f32, as a share of its largest magnitude
_LEVELS = 100  # of 8-bit data, for each unit
_WEIGHT_LEVELS = 64  # the largest 8-bit weight


def _configuration(text: str) -> str:
    """Read a type, a float type with "f32" behind it for the bias and the cell states, or four types, as u8u8u8f32.

    The four are those of src_iter, src_layer, dst_iter and dst_layer.
    """
    if text.lower() in DTYPES:
        return text.lower() * 4 if text.lower() in ("s8", "u8") else text.lower()
    floats = "|".join(dict.fromkeys((*FLOATS, "f64")))
    if not re.fullmatch(f"({floats})f32|(f32|u8)u8(f32|u8){{2}}|(f32|s8)s8(f32|s8){{2}}", text.lower()):
        raise InvalidArgument(f"the configuration {text!r} is unknown; they look like f32, bf16f32 or u8u8u8f32")
    return text.lower()


def _types(configuration: str) -> dict[str, str]:
    """Return the type of src_iter, src_layer, dst_iter, dst_layer, "weights", and of the "rest"."""
    parts = re.findall("|".join(DTYPES), configuration)
    names = "src_iter", "src_layer", "dst_iter", "dst_layer"
    if len(parts) == len(names):
        return dict(zip(names, parts), weights="s8", rest="f32")
    return dict.fromkeys((*names, "weights"), parts[0]) | {"rest": parts[-1]}


def _sizes(problem: ParsedProblem, values: Values) -> dict[str, int]:
    """Return the problem's keys, after --l and --t."""
    return {**problem.keys, **{key: values[key] for key in ("l", "t") if values[key]}}


def _with_gaps(desc: MemoryDesc) -> MemoryDesc:
    """Return the descriptor with one unused element behind each row of channels."""
    if desc.is_any or desc.blocks:
        return desc
    wider = MemoryDesc((*desc.dims[:-1], desc.dims[-1] + 1)).like(desc)
    return MemoryDesc(desc.dims, desc.dtype, strides=wider.strides)


class RnnDriver(Driver):
    name = "rnn"
    op_class = Rnn
    example = "l2t30mb64sic512"
    options = (
        Option("prop", "FWD_I", choice(("FWD_I", "FWD_D", "BWD_DW"))),
        Option("cfg", "f32", _configuration),
        Option("tag", "any:any:any", fields(tag, 3, shared=True)),  # for src_layer, the weights and dst_layer
        Option("alg", "VANILLA_RNN", choice(_ALGORITHMS)),
        Option("direction", "left2right", choice(DIRECTIONS)),
        Option("activation", "RELU", choice(("RELU", "TANH", "LOGISTIC", "UNDEF"))),
        Option("alpha", "0.9", number),  # benchdnn has this slope for RELU, and no option for it
        *(
            Option(name, "common", choice(("common", "per_oc", "none"), **{"": "common"}))
            for name in ("scaling", "scaling-proj")
        ),
        Option("skip-nonlinear", "false", boolean, missing_feature="cells without their activations"),
        Option("trivial-strides", "true", boolean),
        *(Option(f"with-{name}", "false", boolean) for name in ("peephole", "projection", "lengths")),
        *(Option(f"with-{name}", "true", boolean) for name in ("bias", "iter", "iter-c")),  # these may be left out
        Option("data-scale", str(_LEVELS), number),
        Option("data-shift", "", lambda text: number(text) if text else None),
        Option("flags", "", flags("O")),  # gradients are always overwritten
        *(Option(name, "0", natural) for name in ("l", "t")),
        MB,
    )
    samples = (
        typical("--alg=VANILLA_LSTM --prop=FWD_D --cfg={dt} t{h}mb{n}sic{oc}"),
        typical("--alg=VANILLA_LSTM --cfg={dt} t{h}mb{n}sic{oc}", "inference"),
        small("--alg=VANILLA_LSTM --prop=FWD_I,BWD_DW t4mb{n}sic17slc5"),
        larger("--alg=VANILLA_GRU,LBR_GRU --prop=FWD_D,BWD_DW --direction=concat l2t5mb{n}sic70", n=9),
        larger(
            "--alg=VANILLA_LSTM --with-peephole=true --with-projection=true --cfg=f16,u8u8u8f32 t5mb7sic20dhc33dic20"
        ),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        body, name = split_name(text)
        pair = f"({'|'.join(_KEYS)})([0-9]+)"
        if not re.fullmatch(f"(?:_*{pair})+_*", body):
            raise InvalidArgument(f"a problem of this driver is a run of the keys {', '.join(_KEYS)}, each with a size")
        given = {key: natural(size) for key, size in re.findall(pair, body)}
        if "sic" not in given:
            raise InvalidArgument("sic is missing; it has no default")
        hidden = given.get("dhc", given["sic"])
        keys = {"l": 1, "t": 1, "mb": DEFAULT_MB, "sic": 0, "slc": given["sic"], "dhc": hidden, "dic": hidden} | given
        keys["mb"] = mb or keys["mb"]
        spelled = "".join(f"{key}{size}" for key, size in keys.items())
        return ParsedProblem(spelled + (f"n{name}" if name else ""), name.strip(QUOTES), keys=keys)

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        sizes, algorithm = _sizes(problem, values), _ALGORITHMS[values["alg"]]
        src_tag, _, dst_tag = values["tag"]
        is_single = sizes["l"] == 1 and values["direction"] == "left2right"
        rules = {
            "dic differs from dhc without a projection": sizes["dic"] != sizes["dhc"] and not values["with-projection"],
            "slc differs from dic in several layers": sizes["slc"] != sizes["dic"] and sizes["l"] > 1,
            "sic differs from dic": sizes["sic"] != sizes["dic"] and (sizes["t"] > 1 or "gru" in algorithm),
            "AUGRU with several layers or another direction": "augru" in algorithm and not is_single,
            "only LSTM has peepholes and projections": algorithm != "lstm"
            and (values["with-peephole"] or values["with-projection"]),
            "strides with the tag any": not values["trivial-strides"] and "any" in (src_tag, dst_tag),
            "8-bit integers in training": _types(values["cfg"])["weights"] == "s8" and values["prop"] != "FWD_I",
        }
        return next((reason for reason, applies in rules.items() if applies), "")

    def op(self, problem: ParsedProblem, values: Values) -> Rnn:
        algorithm = _ALGORITHMS[values["alg"]]
        options: dict[str, Any] = {"algorithm": algorithm, "direction": values["direction"]}
        options["training"] = values["prop"] != "FWD_I"
        if algorithm == "rnn":
            options["activation"] = values["activation"].lower()
            options["alpha"] = values["alpha"] if values["activation"] == "RELU" else 0
        descs: dict[str, Any] = self._tensors(_sizes(problem, values), values)
        if descs["weights_layer"].dtype == "s8":
            usual_shift = 128 if descs["src_layer"].dtype == "u8" else 0
            options["data_shift"] = usual_shift if values["data-shift"] is None else values["data-shift"]
            options["data_scale"] = values["data-scale"]
        if values["prop"] != "BWD_DW":
            return RnnForward(**descs, **options)
        # In the backward pass, --with-iter and --with-iter-c speak of the gradients that come in.
        op = RnnForward(**descs, **options).backward("data")
        left_out = [name for name in ("iter", "iter-c") if not values[f"with-{name}"]]
        absent: dict[str, Any] = {f"diff_dst_{name.replace('-', '_')}": None for name in left_out}
        return op.with_tensors(absent)

    def _tensors(self, sizes: dict[str, int], values: Values) -> dict[str, MemoryDesc]:
        layers, steps, batch, states, inputs, hidden, outputs = (sizes[key] for key in _KEYS)
        algorithm, direction, types = _ALGORITHMS[values["alg"]], values["direction"], _types(values["cfg"])
        gates = GATES[algorithm]
        stack = layers, 2 if direction in ("concat", "sum") else 1
        src_tag, weights_tag, dst_tag = values["tag"]
        joined = 2 * outputs if direction == "concat" else outputs
        descs = {
            "src_layer": MemoryDesc((steps, batch, inputs), types["src_layer"], src_tag),
            "dst_layer": MemoryDesc((steps, batch, joined), types["dst_layer"], dst_tag),
            "dst_iter": MemoryDesc((*stack, batch, outputs), types["dst_iter"]),
        }
        if values["with-iter"]:
            descs["src_iter"] = MemoryDesc((*stack, batch, states), types["src_iter"])
        if algorithm == "lstm":
            descs["dst_iter_c"] = MemoryDesc((*stack, batch, hidden), types["rest"])
            if values["with-iter-c"]:
                descs["src_iter_c"] = descs["dst_iter_c"]
        if not values["trivial-strides"]:
            descs = {name: _with_gaps(desc) for name, desc in descs.items()}

        descs["weights_layer"] = MemoryDesc((*stack, inputs, gates, hidden), types["weights"], weights_tag)
        descs["weights_iter"] = MemoryDesc((*stack, states, gates, hidden), types["weights"], weights_tag)
        if values["with-bias"]:
            descs["bias"] = MemoryDesc((*stack, gates + algorithm.startswith("lbr"), hidden), types["rest"])
        if values["with-peephole"]:
            descs["weights_peephole"] = MemoryDesc((*stack, 3, hidden))
        if values["with-projection"]:
            descs["weights_projection"] = MemoryDesc((*stack, hidden, outputs), types["weights"], "any")
        if values["with-lengths"]:
            descs["lengths"] = MemoryDesc((batch,), "s32")
        if "augru" in algorithm:
            descs["attention"] = MemoryDesc((steps, batch, 1), types["rest"])
        if types["weights"] == "s8" and values["scaling"] != "none":
            descs["weights_scales"] = MemoryDesc((gates, hidden) if values["scaling"] == "per_oc" else (1, 1))
        if types["weights"] == "s8" and values["with-projection"] and values["scaling-proj"] != "none":
            descs["weights_projection_scales"] = MemoryDesc((outputs if values["scaling-proj"] == "per_oc" else 1,))
        return descs

    def spell(self, op: RnnForward | RnnBackward) -> list[str]:
        """It spells f32 or 8-bit integers, and leaves the other types and the layouts to --md."""
        descs, sizes = op.descs, op.sizes
        [algorithm] = [spelled for spelled, name in _ALGORITHMS.items() if name == op.algorithm]
        options: dict[str, Any] = {"alg": algorithm, "direction": op.direction}
        if op.algorithm == "rnn":
            options |= {"activation": op.activation.upper(), "alpha": op.alpha if op.activation == "relu" else None}
        optional = {"peephole": "weights_peephole", "projection": "weights_projection"}
        if isinstance(op, RnnBackward):
            options["prop"] = "BWD_DW"
            optional |= {"iter": "diff_dst_iter", "iter-c": "diff_dst_iter_c"}
        else:
            options["prop"] = "FWD_D" if op.training else "FWD_I"
            optional |= {"iter": "src_iter", "iter-c": "src_iter_c", "bias": "bias", "lengths": "lengths"}
            if op.is_quantized:
                options |= {"cfg": op.src_layer.dtype * 4, "data-scale": op.data_scale, "data-shift": op.data_shift}
                options["scaling"] = _scaling(op.weights_scales)
                options["scaling-proj"] = _scaling(op.weights_projection_scales) if op.weights_projection else None
        if op.algorithm != "lstm":
            del optional["iter-c"]
        options |= {f"with-{option}": name in descs for option, name in optional.items()}
        keys = sizes.layers, sizes.steps, sizes.batch, sizes.states, sizes.inputs, sizes.hidden, sizes.outputs
        return [*spell_options(**options), "".join(f"{key}{size}" for key, size in zip(_KEYS, keys))]

    def fill(self, op: Rnn, rng: np.random.Generator) -> Arrays:
        """The weights shrink with the length of their sums, so that no gate saturates and no error grows."""
        outputs = [output.name for output in op.outputs]
        terms = max(op.sizes.inputs + op.sizes.states, op.sizes.hidden)
        arrays = {}
        for name, desc in op.descs.items():
            if name in outputs:
                continue
            values = rng.random(desc.dims, np.float32)
            if name == "lengths":
                arrays[name] = integers(rng, desc, op.sizes.steps // 2, op.sizes.steps)
            elif name.endswith("_scales"):
                arrays[name] = (1 + values) * _WEIGHT_LEVELS * math.sqrt(terms) / 2
            elif not DTYPES[desc.dtype].is_float:
                middle = 128 if desc.dtype == "u8" else 0
                arrays[name] = integers(rng, desc, middle - _WEIGHT_LEVELS, middle + _WEIGHT_LEVELS)
            elif name in ("weights_layer", "weights_iter", "weights_projection"):
                arrays[name] = (2 * values - 1) * 1.5 / math.sqrt(terms)
            elif name == "attention" or (name == "workspace" and op.activation != "relu"):
                arrays[name] = values  # as gates are
            else:
                arrays[name] = 2 * values - 1
        return arrays

    def tolerance(self, op: Rnn, name: str, expected: np.ndarray) -> Tolerance:
        """A rounding error can move an 8-bit state to the next level, in each direction."""
        dtype = op.descs[name].dtype
        absolute = _ERROR * largest(expected)
        if isinstance(op, RnnForward) and op.is_quantized:
            levels = op.sizes.directions
            absolute += levels / op.data_scale if DTYPES[dtype].is_float else levels
        return Tolerance(EPSILON[dtype], absolute, max_zeros=0.75)

    def flops(self, op: Rnn) -> int:
        sizes = op.sizes
        weights = sum(
            op.descs[name].size for name in op.descs if name in ("weights_layer", "weights_iter", "weights_projection")
        )
        return (4 if isinstance(op, RnnBackward) else 2) * sizes.steps * sizes.batch * weights


def _scaling(scales: MemoryDesc | None) -> str:
    if scales is None:
        return "none"
    return "common" if scales.size == 1 else "per_oc"
