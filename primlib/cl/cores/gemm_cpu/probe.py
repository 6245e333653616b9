"""Whether a device's compiler and processor have a dot-product instruction."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.contraction import Contraction, K, M, N, Operand
from primlib.cl.cores.gemm_cpu.arithmetic import Arithmetic
from primlib.cl.cores.gemm_cpu.blocking import MicroTile
from primlib.cl.cores.gemm_cpu.problem import CpuGemmProblem
from primlib.cl.cores.gemm_cpu.product import CpuGemm
from primlib.cl.device import Device
from primlib.cl.plan import Plan, Tensor
from primlib.layout import MemoryDesc

TYPES = {"s16": ("s8", "u8"), "u8s8": ("u8", "s8"), "s8u8": ("s8", "u8"), "bf16": ("bf16", "bf16")}
Runner = Callable[[Plan, dict[str, np.ndarray]], np.ndarray]


def probe_plan(device: Device, arithmetic: Arithmetic) -> Plan:
    (left, right), (m, n, k) = TYPES[arithmetic.dot], (2, device.lanes, 8)
    descs = {"src": MemoryDesc((m, k), left), "weights": MemoryDesc((k, n), right), "dst": MemoryDesc((m, n))}
    a, b = Operand.of("src", descs["src"], [M, K]), Operand.of("weights", descs["weights"], [K, N])
    sums = Contraction(1, m, n, k, a, b, Epilogue(Tensor("dst", descs["dst"], writes=True)), (M, N))
    return Plan(descs, tuple(CpuGemm(CpuGemmProblem(sums, arithmetic), MicroTile(m, 1, n)).launches(device)))


def check_dot(device: Device, dot: str, run: Runner, is_native: bool = True) -> str:
    """Why the instruction gives wrong sums, or "". Pairs of these products do not fit 16 bits."""
    plan, rng = probe_plan(device, Arithmetic(dot=dot, is_native=is_native, is_probe=True)), np.random.default_rng(0)
    inputs = {
        name: rng.integers(200, 256, desc.dims) if desc.dtype == "u8" else rng.integers(-128, -100, desc.dims)
        for name, desc in plan.descs.items()
        if name != "dst"
    }
    wrong = np.count_nonzero(run(plan, inputs) != inputs["src"] @ inputs["weights"])
    return f"the {dot} dot product is wrong in {wrong} of {plan.descs['dst'].size} sums" if wrong else ""
