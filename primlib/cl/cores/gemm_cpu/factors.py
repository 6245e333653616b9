"""Which factors the register tile takes, and in which arithmetic it multiplies them."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.cores.gemm_cpu.arithmetic import Arithmetic
from primlib.cl.device import Device
from primlib.dtypes import FLOATS, INT4
from primlib.op import Op
from primlib.planning.require import require_types, resolve_layouts

INTEGERS = ("s8", "u8", *INT4)


def arithmetic_of(op: Op, attr: Attr, device: Device, left: str, right: str) -> Arithmetic:
    """Integers stay integers, unless scales change along a sum. Bytes are widened where no instruction takes them."""
    require_types(op, (*FLOATS, *INTEGERS), left, right)
    descs, semiring = resolve_layouts(op, attr), getattr(op, "semiring", None)
    types = [descs[name].dtype for name in (left, right)]
    steps = [Dequantization.of(op, descs, attr, name) for name in (left, right)]
    is_plain = not any(step.tensors for step in steps)
    are_integers = all(dtype in INTEGERS for dtype in types) and not any(step.scales for step in steps)
    dots = ["".join(types)] * (is_plain and sorted(types) == ["s8", "u8"]) + ["s16"] * are_integers
    dots += ["bf16"] * (is_plain and types == ["bf16", "bf16"])
    for dot in dots if not semiring else ():
        if not device.fault(f"dot:{dot}"):
            return Arithmetic(dot=dot, is_native=True)
    return Arithmetic(semiring, dot="s16" if are_integers and not semiring else "")
