"""The keyword arguments that every function takes, sorted by what they are for."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from primlib.attr import Attr, PostSum
from primlib.errors import InvalidArgument, check_type
from primlib.functional.tensors import Tensor
from primlib.layout import MemoryDesc
from primlib.op import Op


@dataclass(frozen=True)
class CallOptions:
    engine: Any  # None if it was left out
    attr: Attr
    dst: MemoryDesc | None  # the result's descriptor, if one was given
    operands: dict[str, Tensor]  # the post-ops' tensors, with "dst" for the one that a sum post-op adds
    quantization: dict[str, Tensor]  # the scales and zero points
    parameters: dict[str, Any]  # the op's own
    noise: dict[str, Any]  # the probability and the states of dropout and stochastic rounding


def sort_options(kind: type[Op], options: Mapping[str, Any]) -> CallOptions:
    """Check the keyword arguments of a call of the op `kind`."""
    operands = {}
    quantization = {}
    parameters = {}
    noise = {}
    for name, value in options.items():
        if name.startswith(("post_op_", "prologue_")):
            operands[name] = value
        elif name.endswith(("_scales", "_zero_points", "_reductions")):
            quantization[name] = value
        elif name in ("dropout_probability", "dropout_state", "rounding_state"):
            noise[name] = value
        elif name not in ("engine", "attr", "dst"):
            parameters[name] = value
    attr = Attr() if options.get("attr") is None else check_type("attr", options["attr"], Attr)
    _check_parameters(kind, parameters)
    if operands.keys() != attr.operands.keys():
        raise InvalidArgument(f"the operands given are {list(operands)}; attr needs {list(attr.operands)}")
    if noise.keys() != attr.noise_inputs.keys():
        raise InvalidArgument(
            f"the probability and states given are {list(noise)}; attr needs {list(attr.noise_inputs)}"
        )
    dst = options.get("dst")
    if _is_summed(dst, attr):
        operands["dst"] = dst
        dst = None
    return CallOptions(options.get("engine"), attr, dst, operands, quantization, parameters, noise)


def _check_parameters(kind: type[Op], parameters: Mapping[str, Any]) -> None:
    known = [field.name for field in dataclasses.fields(kind) if field.kw_only and field.init]
    for name, value in parameters.items():
        if name not in known:
            listed = ", ".join([*known, "engine", "attr", "dst"])
            raise InvalidArgument(f"{name} is {value!r}, but there is no such keyword; {kind.__name__} takes {listed}")


def _is_summed(dst: Any, attr: Attr) -> bool:
    """Return whether `dst` is the tensor that a sum post-op adds, rather than a descriptor or None."""
    is_tensor = dst is not None and not isinstance(dst, MemoryDesc)
    has_sum = any(isinstance(post_op, PostSum) for post_op in attr.post_ops)
    if is_tensor != has_sum:
        raise InvalidArgument(
            f"dst has type {type(dst).__name__}; it must be a tensor if attr has a sum post-op, "
            "and else a MemoryDesc or None"
        )
    return is_tensor
