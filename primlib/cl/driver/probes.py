"""Features that a driver does not advertise. Each is tried once per device, on a small problem with a known answer."""

from __future__ import annotations

from functools import partial

import numpy as np

from primlib.cl.cores.gemm_cpu.probe import TYPES, check_dot
from primlib.cl.cores.sub_group import check_sub_group, offered_sub_group
from primlib.cl.device import Device
from primlib.cl.driver.matrix_probes import check_matrix_feature, matrix_features
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.errors import DeviceError
from primlib.layout import MemoryDesc
from primlib.runtime.backend import Backend
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.scratch import SCRATCHPAD


def features(device: Device) -> list[str]:
    """The features that a saved profile of the device has to have answers for."""
    if device.family == "cpu":
        return [f"dot:{types}" for types in TYPES]
    shuffle = ["shuffle"] if offered_sub_group(device) else []
    return [*matrix_features(device), *shuffle]


def probe(backend: Backend, feature: str) -> str:
    """Try a feature of `Device.why_unsupported` on the device. The result is why it fails, or "" if it works."""
    name, _, argument = feature.partition(":")
    try:
        if name == "shuffle":
            return check_sub_group(backend.device, partial(run_plan, backend))
        if name == "dot":
            return check_dot(backend.device, argument, partial(run_plan, backend))
        if name in ("mma", "unit"):
            return check_matrix_feature(backend.device, feature, partial(run_plan, backend))
        return _check_local_memory(backend, int(argument))
    except DeviceError as error:
        on_one_line = " ".join(str(error).split())
        return f"the self-check of {feature} did not compile or run: {on_one_line[:300]}"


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
