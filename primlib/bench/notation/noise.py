"""The options --attr-dropout and --attr-rounding-mode."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from primlib.attr import Attr, FusedDropout
from primlib.bench.notation import options as parse
from primlib.bench.notation.options import Values, choice
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument
from primlib.noise import MAX_ROUNDED_BITS, check_probability, mask_like
from primlib.op import Op

ROUNDED = ("dst", "diff_src", "diff_weights")  # the arguments that benchdnn can round


class DropoutOption(NamedTuple):
    """PROBABILITY[:SEED[:TAG[:OFFSET[:HOST_SCALARS]]]]."""

    probability: float = 0.0
    seed: int = 0
    tag: str | None = "any"  # the mask's, or None for no mask
    offset: int = 0
    host_scalars: bool = False  # has no effect, since a number and a memory give the same kernels


def parse_dropout(text: str) -> DropoutOption:
    parsers = parse.number, parse.integer, parse.optional_tag, parse.integer, parse.boolean
    given = text.split(":") if text else []
    if len(given) > len(parsers):
        raise InvalidArgument(f"dropout has {len(given)} fields; it takes at most {len(parsers)}")
    fields: list[Any] = [parser(field) for parser, field in zip(parsers, given)]
    option = DropoutOption(*fields)
    check_probability("the probability", option.probability)
    return option


def parse_rounding(text: str) -> tuple[tuple[str, int], ...]:
    """Read a chain of ARGUMENT[:MODE[:SEED]]. Return the arguments that round stochastically, each with its seed."""
    seeds = {}
    for link in parse.links(text):
        argument, _, rest = link.partition(":")
        mode, _, seed = rest.partition(":")
        argument = choice(ROUNDED)(argument)
        seeds[argument] = parse.integer(seed or "0")
        if choice(("environment", "stochastic"))(mode or "environment") == "environment":
            del seeds[argument]
    return tuple(seeds.items())


def make_dropout(values: Values, op: Op) -> FusedDropout | None:
    """As in benchdnn, a probability of 0 means no attribute."""
    option = values["attr-dropout"]
    if not option.probability:
        return None
    mask = mask_like(op.descs[op.outputs[0].name])
    if option.tag not in (None, "any") and not mask.is_any and mask.with_layout(option.tag) != mask:
        raise InvalidArgument(f"the dropout mask has the tag {option.tag}; it needs the layout of dst, as in {mask}")
    return FusedDropout(mask=option.tag is not None)


def make_rounding(values: Values, op: Op) -> str:
    """An output of 32 bits is not rounded, so it gets no attribute."""
    output = op.outputs[0].name
    is_asked = output in dict(values["attr-rounding-mode"])
    return "stochastic" if is_asked and DTYPES[op.descs[output].dtype].bits <= MAX_ROUNDED_BITS else "nearest"


def given_noise(values: Values, op: Op) -> dict[str, Any]:
    """Return the probability and the states that the options spell out, by their argument's name."""
    given: dict[str, Any] = {}
    if make_dropout(values, op):
        option = values["attr-dropout"]
        given["dropout_probability"] = option.probability
        given["dropout_state"] = np.array([option.seed, option.offset], np.int64)
    if make_rounding(values, op) == "stochastic":
        seed = dict(values["attr-rounding-mode"])[op.outputs[0].name]
        given["rounding_state"] = np.array([seed, 0], np.int64)
    return given


def spell_noise(attr: Attr) -> dict[str, str]:
    """Return the values of the two options. An attribute does not hold its probability, so any but 0 will do."""
    texts = {}
    if attr.dropout:
        texts["attr-dropout"] = "0.5" if attr.dropout.mask else "0.5:0:undef"
    if attr.rounding == "stochastic":
        texts["attr-rounding-mode"] = "+".join(f"{argument}:stochastic" for argument in ROUNDED)
    return texts
