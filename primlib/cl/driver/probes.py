"""Features that a driver does not advertise. Each is tried once per device, on a small problem with a known answer."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from primlib.attr import Attr
from primlib.cl.cores.gemm_cpu.probe import TYPES, check_dot
from primlib.cl.device import Device
from primlib.cl.ops.matmul.generic import matmul_ref
from primlib.cl.ops.matmul.tiled_gpu import matmul_mma
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.errors import DeviceError
from primlib.layout import MemoryDesc
from primlib.primitives.matmul import Matmul
from primlib.runtime.backend import Backend
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory


def features(device: Device) -> list[str]:
    """What a saved profile of the device has to answer."""
    has_mma = device.family == "gpu" and (device.is_cpu or device.compute_capability >= 80)
    dots = [f"dot:{dot}" for dot in TYPES if device.family == "cpu"]
    return [f"mma:{kind}" for kind in ("tf32", "f16", "bf16") if has_mma] + dots


def fault(backend: Backend, feature: str) -> str:
    """Why "mma:TYPE", "dot:TYPES" or "local:BYTES" does not work on the device, or "" if it does."""
    name, _, argument = feature.partition(":")
    try:
        if name == "dot":
            return check_dot(backend.device, argument, partial(_run, backend))
        return _check_mma(backend, argument) if name == "mma" else _check_local_memory(backend, int(argument))
    except DeviceError as error:
        return f"the self-check of {feature} did not compile or run: {' '.join(str(error).split())[:300]}"


def _check_mma(backend: Backend, kind: str) -> str:
    """Row-major factors are read along k and along n, which covers both forms of every instruction."""
    dtype, attr = kind.replace("tf32", "f32"), Attr(fpmath="tf32")
    op = Matmul(MemoryDesc((24, 72), dtype), MemoryDesc((72, 24), dtype), dst=MemoryDesc((24, 24)))
    rng = np.random.default_rng(0)
    inputs = {name: rng.integers(-8, 9, op.descs[name].dims) for name in ("src", "weights")}
    # The planner would ask for this very probe, so it gets a device that answers without one.
    trusting = replace(backend.device, fault=lambda feature: "" if feature.startswith("mma") else "untried")
    got, expected = (
        _run(backend, next(iter(impl.plans(op, attr, trusting))), inputs) for impl in (matmul_mma, matmul_ref)
    )
    wrong = np.count_nonzero(got != expected)
    return f"the {kind} self-check disagrees with the plain kernel in {wrong} of {got.size} elements" if wrong else ""


def _check_local_memory(backend: Backend, nbytes: int) -> str:
    dst = Tensor("dst", MemoryDesc((1,), "s32"), writes=True)
    launch = Launch("driver/local_probe.cl.mako", nbytes // 4, (dst,), (1,), (32,))
    total = _run(backend, Plan({"dst": dst.desc}, (launch,)), {})
    return "" if total[0] == sum(range(nbytes // 4)) % 2**31 else f"{nbytes} bytes of local memory lose data"


def _run(backend: Backend, plan: Plan, inputs: dict[str, np.ndarray]) -> np.ndarray:
    engine, queue = Engine._on(backend), backend.queue()
    memories = {name: Memory.from_numpy(values, engine, plan.descs[name]) for name, values in inputs.items()}
    memories["dst"] = Memory.from_numpy(np.full(plan.descs["dst"].dims, -1), engine, plan.descs["dst"])
    memories["scratchpad"] = Memory(MemoryDesc((plan.scratch,), "u8"), engine)
    backend.build(plan).run(queue, memories)
    return memories["dst"].to_numpy()
