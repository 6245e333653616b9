"""What the CPU core needs of a device, and which instructions it uses for the steps of a sum."""

from __future__ import annotations

from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.cores.arithmetic import Arithmetic, DotProduct
from primlib.cl.device import Device
from primlib.dtypes import FLOATS, FOUR_BITS
from primlib.expr import maximum, minimum, variable
from primlib.op import Op
from primlib.planning.require import require, require_types, resolve_layouts

FACTOR_TYPES = (*FLOATS, "s8", "u8", *FOUR_BITS)
EXTREMA = {minimum(variable("a"), variable("b")): "<", maximum(variable("a"), variable("b")): ">"}


def require_vectors(device: Device) -> None:
    device.require_family("cpu")
    require(device.vector_registers >= 8, f"the device has {device.vector_registers} vector registers; needs 8")


def choose_arithmetic(op: Op, attr: Attr, device: Device, a: str, b: str) -> Arithmetic:
    """The arithmetic of the op's arguments named `a` and `b`, in the fastest instructions that the device has."""
    if "f64" in op.features():
        require_types(op, ("f64",), a, b)
        require("semiring" not in op.features(), "the problem has both f64 and a semiring; needs only one of them")
        return Arithmetic("double")
    require_types(op, FACTOR_TYPES, a, b)
    descs = resolve_layouts(op, attr)
    arithmetic = Arithmetic.of(op, descs, attr, a, b)
    if arithmetic.semiring:
        return with_extremum(arithmetic)
    types = descs[a].dtype, descs[b].dtype
    is_dequantized = any(Dequantization.of(op, descs, attr, name).tensors for name in (a, b))
    kinds = []
    if types in (("u8", "s8"), ("s8", "u8")) and not is_dequantized:
        kinds.append("".join(types))
    if types == ("bf16", "bf16") and not is_dequantized:
        kinds.append("bf16")
    if arithmetic.is_integer:
        kinds.append("s16")  # a byte minus its zero point fits 16 bits
    for kind in kinds:
        if not device.why_unsupported(f"dot:{kind}"):
            return replace(arithmetic, dot=DotProduct(kind, is_native=True))
    return replace(arithmetic, dot=DotProduct("s16")) if arithmetic.is_integer else arithmetic


def with_lanes_of(arithmetic: Arithmetic, device: Device) -> Device:
    """The device as a planner of this arithmetic should see it. A register holds half as many doubles as floats."""
    return replace(device, lanes=max(1, device.lanes * 4 // arithmetic.word_bytes))


def with_extremum(arithmetic: Arithmetic) -> Arithmetic:
    """The arithmetic, with comparisons for a semiring whose merge is the minimum or the maximum."""
    if not arithmetic.semiring:
        return arithmetic
    return replace(arithmetic, extremum=EXTREMA.get(arithmetic.semiring.merge, ""))


def spare_registers(arithmetic: Arithmetic) -> int:
    """How many vector registers a step needs for its intermediate values."""
    if arithmetic.extremum:
        return 5
    if arithmetic.semiring:
        return 3
    if arithmetic.dot and not arithmetic.dot.is_native:
        return 2
    return 0
