"""The probe that finds whether a device's compiler and processor have a dot-product instruction."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.arithmetic import Arithmetic, DotProduct
from primlib.cl.cores.contraction import Contraction, K, M, N, Operand
from primlib.cl.cores.gemm_cpu.blocking import MicroTile
from primlib.cl.cores.gemm_cpu.gemm import plan_gemm
from primlib.cl.device import Device
from primlib.cl.plan import Plan, Tensor
from primlib.layout import MemoryDesc

# Each kind of dot product, and the types of A and B with which it is tried.
TYPES = {"s16": ("s8", "u8"), "u8s8": ("u8", "s8"), "s8u8": ("s8", "u8"), "bf16": ("bf16", "bf16")}
ROWS = 2
TERMS = 8
Runner = Callable[[Plan, dict[str, np.ndarray]], np.ndarray]  # runs a plan on its inputs, and returns dst


def probe_plan(device: Device, dot: DotProduct) -> Plan:
    """A GEMM of a single tile that uses `dot`."""
    a_type, b_type = TYPES[dot.kind]
    descs = {
        "src": MemoryDesc((ROWS, TERMS), a_type),
        "weights": MemoryDesc((TERMS, device.lanes), b_type),
        "dst": MemoryDesc((ROWS, device.lanes)),
    }
    a = Operand.of("src", descs["src"], [M, K])
    b = Operand.of("weights", descs["weights"], [K, N])
    epilogue = Epilogue(Tensor("dst", descs["dst"], writes=True))
    arithmetic = Arithmetic("float" if dot.kind == "bf16" else "int", dot=dot)
    sizes = 1, ROWS, device.lanes, TERMS
    contraction = Contraction(*sizes, a, b, epilogue, (M, N), arithmetic=arithmetic, may_split=False)
    return Plan(descs, plan_gemm(contraction, MicroTile(ROWS, 1, device.lanes), device).launches)


def check_dot(device: Device, kind: str, run: Runner, is_native: bool = True) -> str:
    """Why the dot product of this kind gives wrong sums, or "" if it gives the right ones."""
    plan = probe_plan(device, DotProduct(kind, is_native, is_probe=True))
    rng = np.random.default_rng(0)
    inputs = {}
    for name in ("src", "weights"):
        desc = plan.descs[name]
        low, high = (200, 256) if desc.dtype == "u8" else (-128, -100)  # two such products do not fit 16 bits
        inputs[name] = rng.integers(low, high, desc.dims)
    wrong = np.count_nonzero(run(plan, inputs) != inputs["src"] @ inputs["weights"])
    return f"the {kind} dot product is wrong in {wrong} of {plan.descs['dst'].size} sums" if wrong else ""
