"""One problem of the GPU report: verify its plans, time them, and time the chosen one beside its peers."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

import primlib as pl
from primlib.bench.check.reference import load
from primlib.bench.parse.case import Case
from primlib.bench.run.verify import Verifier
from tools.gpu.fit import model_terms

BURST = 0.003  # seconds
ROUNDS = 7
PEER_TOLERANCE = 1e-2  # of the norm. It shows that the peer solved the same problem; the reference judges our result.
FLOATS = ("float32", "float16", "bfloat16")
Row = dict[str, Any]


def candidates(pd: pl.PrimitiveDesc, limit: int) -> list[pl.Primitive]:
    """A primitive for each of the implementation's first plans. A refused launch raises instead of falling back."""
    own = itertools.takewhile(lambda variant: variant.impl_name == pd.impl_name, pd.variants())
    return [pl.Primitive(variant) for variant in itertools.islice(own, limit)]


def verify_plans(engine: pl.Engine, case: Case, limit: int) -> Row:
    """Those of every implementation that takes the problem."""
    pd, names = case.primitive_desc(engine), case.implementations(engine)
    forced = (pl.PrimitiveDesc(engine, case.op, case.attr, impl=name) for name in names)
    verifier, primitives = Verifier(pd, given=case.given), [each for own in forced for each in candidates(own, limit)]
    faults = [fault for primitive in primitives for fault in _faults(verifier, primitive)]
    row = {"impl": pd.impl_name, "verified": len(primitives), "faults": faults, "dispatch": _declines(pd)}
    return row | {"checked": [f"{type(case.op).__name__} {name}" for name in names]}


def time_plans(engine: pl.Engine, case: Case, limit: int, with_peers: bool, alone: AbstractContextManager) -> Row:
    """The chosen plan and the fastest one are verified at full size. `alone` keeps other timings off the device."""
    pd = case.primitive_desc(engine)
    primitives, verifier = candidates(pd, limit), Verifier(pd)
    inputs, stream = _random_like(verifier.inputs), pl.Stream(engine)
    memories = load(pd, inputs)
    row: Row = {"impl": pd.impl_name, "plan": pd.chosen_plan.label, "flops": case.flops, "bytes": case.bytes}
    row |= {"count": case.count, "faults": _faults(verifier, primitives[0]), "refused": {}, "dispatch": _declines(pd)}

    def burst(primitive: pl.Primitive, count: int) -> None:
        for _ in range(count):
            primitive.execute(stream, **memories)
        stream.wait()

    for primitive in primitives[::-1]:
        try:
            burst(primitive, 1)
        except pl.DeviceError as error:
            row["refused"][primitive.pd.chosen_plan.label] = str(error)[-400:]
            primitives.remove(primitive)
    result = memories[pd.op.outputs[0].name].to_numpy().astype("f4")
    with alone:
        count = max(1, round(BURST / min(_seconds(lambda: burst(primitives[0], 2)) / 2 for _ in range(2))))
        sweep = {each: min(_seconds(lambda p=each: burst(p, count)) for _ in range(3)) / count for each in primitives}
        others = _peers(pd, inputs, case.bytes) if with_peers else []
        sides = {"primlib": lambda: burst(primitives[0], count)} | {peer.name: peer.burst(count) for peer in others}
        pause = 0.05 if engine.backend.device.is_cpu else 0.01  # for spinning threads to sleep, or a GPU to cool
        rounds = [{name: _seconds(side, pause) / count for name, side in sides.items()} for _ in range(ROUNDS)]
    for peer in others:
        error = 0 if peer.result is None else np.linalg.norm(peer.result - result) / np.linalg.norm(result)
        if not error <= PEER_TOLERANCE:
            row["faults"].append(f"{peer.name} computes something else")
    if (fastest := min(sweep, key=sweep.__getitem__)) is not primitives[0]:
        row["faults"] += _faults(verifier, fastest)
    row["sweep_ms"] = {primitive.pd.chosen_plan.label: seconds * 1e3 for primitive, seconds in sweep.items()}
    terms = [(model_terms(primitive.pd), seconds) for primitive, seconds in sweep.items()]
    row["model"] = [own | {"ms": seconds * 1e3} for own, seconds in terms if own]
    row["ms"] = {name: statistics.median(times[name] for times in rounds) * 1e3 for name in sides}
    return row


def _peers(pd: pl.PrimitiveDesc, inputs: dict[str, np.ndarray], nbytes: int) -> list[Any]:
    from tools.gpu.peers import peers  # loads PyTorch

    return peers(pd, inputs, nbytes)


def _random_like(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Small integers draw less power than real data, and so can run at higher clocks."""
    rng = np.random.default_rng(0)
    free = (name for name, x in inputs.items() if x.dtype.name in FLOATS and name not in ("workspace", "variance"))
    return inputs | {name: rng.standard_normal(inputs[name].shape, "f4").astype(inputs[name].dtype) for name in free}


def _faults(verifier: Verifier, primitive: pl.Primitive) -> list[str]:
    try:
        faults = verifier.check(primitive).faults[:3]
    except pl.DeviceError as error:
        faults = [str(error)[-800:]]
    return [f"{primitive.impl_name} {primitive.pd.chosen_plan.label}: {fault}" for fault in faults]


def _declines(pd: pl.PrimitiveDesc) -> dict[str, str]:
    return {entry.name: entry.reason for entry in pl.dispatch(pd.engine, pd.op, pd.attr).entries if entry.reason}


def _seconds(call: Callable[[], object], pause: float = 0.0) -> float:
    time.sleep(pause)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
