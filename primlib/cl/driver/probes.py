"""Features that a driver does not advertise. Each is tried once per device, on a small problem with a known answer."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from primlib.attr import Attr
from primlib.cl.cores.gemm_cpu.probe import TYPES, check_dot
from primlib.cl.cores.sub_group import check_sub_group, offered_sub_group
from primlib.cl.device import Device
from primlib.cl.ops.matmul.generic import matmul_ref
from primlib.cl.ops.matmul.tiled_gpu import matmul_mma
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.errors import DeviceError
from primlib.layout import MemoryDesc
from primlib.planning.implementation import Implementation
from primlib.primitives.matmul import Matmul
from primlib.runtime.backend import Backend
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.scratch import SCRATCHPAD


def features(device: Device) -> list[str]:
    """The features that a saved profile of the device has to have answers for."""
    if device.family == "cpu":
        return [f"dot:{types}" for types in TYPES]
    shuffle = ["shuffle"] if offered_sub_group(device) else []
    if device.family == "gpu" and (device.is_cpu or device.compute_capability >= 80):
        return ["mma:tf32", "mma:f16", "mma:bf16", "mma:s8", *shuffle]
    return shuffle


def probe(backend: Backend, feature: str) -> str:
    """Try "mma:TYPE", "dot:TYPES" or "local:BYTES" on the device. The result is why it fails, or "" if it works."""
    name, _, argument = feature.partition(":")
    try:
        if name == "shuffle":
            return check_sub_group(backend.device, partial(run_plan, backend))
        if name == "dot":
            return check_dot(backend.device, argument, partial(run_plan, backend))
        if name == "mma":
            return _check_mma(backend, argument)
        return _check_local_memory(backend, int(argument))
    except DeviceError as error:
        on_one_line = " ".join(str(error).split())
        return f"the self-check of {feature} did not compile or run: {on_one_line[:300]}"


def _check_mma(backend: Backend, kind: str) -> str:
    """Compare a product on the tensor cores with the generic kernel's.

    Row-major factors are read along k and along n, which covers both forms of every instruction.
    """
    dtype = "f32" if kind == "tf32" else kind
    op = Matmul(MemoryDesc((24, 72), dtype), MemoryDesc((72, 24), dtype), dst=MemoryDesc((24, 24)))
    rng = np.random.default_rng(0)
    inputs = {name: rng.integers(-8, 9, op.descs[name].dims) for name in ("src", "weights")}
    # The planner would ask for this very probe, so it gets a device that answers without one.
    trusting = replace(backend.device, fault=lambda feature: "" if feature.startswith("mma") else "untried")

    def product(implementation: Implementation) -> np.ndarray:
        best = next(iter(implementation.plans(op, Attr(fpmath="tf32"), trusting)))
        return run_plan(backend, best, inputs)

    got = product(matmul_mma)
    wrong = np.count_nonzero(got != product(matmul_ref))
    return f"the {kind} self-check disagrees with the plain kernel in {wrong} of {got.size} elements" if wrong else ""


def _check_local_memory(backend: Backend, nbytes: int) -> str:
    words = nbytes // 4
    dst = Tensor("dst", MemoryDesc((1,), "s32"), writes=True)
    launch = Launch("driver/local_probe.cl.mako", words, (dst,), grid=(1,), group=(32,))
    [total] = run_plan(backend, Plan({"dst": dst.desc}, (launch,)), {})
    return "" if total == sum(range(words)) % 2**31 else f"{nbytes} bytes of local memory lose data"


def run_plan(backend: Backend, plan: Plan, inputs: dict[str, np.ndarray]) -> np.ndarray:
    """Run a plan without dispatch, and return its dst. An element that the plan does not write is -1."""
    engine = Engine.from_backend(backend)
    memories = {name: Memory.from_numpy(values, engine, plan.descs[name]) for name, values in inputs.items()}
    memories["dst"] = Memory.from_numpy(np.full(plan.descs["dst"].dims, -1), engine, plan.descs["dst"])
    memories[SCRATCHPAD] = Memory(MemoryDesc((plan.scratch,), "u8"), engine)
    queue = backend.queue()
    backend.build(plan).run(queue, memories)
    return memories["dst"].to_numpy()
