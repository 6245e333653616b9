"""Run under Oclgrind by test_oclgrind.py: `python -m tests.cl.simulated FAMILY LINE...`.

A line is the arguments of `primlib bench`, or "samples" for every driver's small samples, or "faulty" for a kernel
that the simulator must report. The family "generic" runs the generic implementations, and "cpu" and "gpu" the others.

It prints the name of each implementation that it ran. Outputs and scratch start uninitialised, and every buffer is
exactly as large as its tensor, so that the simulator sees each stray access.
"""

import contextlib
import dataclasses
import importlib
import sys
from unittest import mock

import primlib as pl
from primlib.bench.check.reference import load
from primlib.bench.parse.grammar import expand
from primlib.bench.run.verify import Verifier
from primlib.bench.samples import small_cases
from primlib.cl.plan import Launch, Plan, Tensor

KEPT = []  # Oclgrind's record of initialised bytes goes stale when a buffer takes over a released one's address


# These implementations take only large problems, which would take the simulator minutes. So their thresholds go.
THRESHOLDS = ("primlib.cl.relaid.MIN_ELEMENTS", "primlib.cl.ops.conv.repacked_cpu.MIN_PRODUCTS")
BELOW_THRESHOLDS = (
    "--binary --stag=abx:axb 2x5x19:2x5x19",
    "--gnorm --dir=FWD_D,BWD_DW --flags=CH --tag=aBx8b g2mb2ic12iw3",
    "--conv --dir=FWD_B,BWD_D --stag=axb --dtag=axb --wtag=abx g9mb1ic9ih4oc9kh3ph1",
)


def simulator(family):
    engine = pl.Engine("opencl")
    assert "Oclgrind" in engine.name
    cpu = {"is_cpu": True, "lanes": 8, "vector_registers": 16, "compute_units": 2, "cache": 2**20}
    engine.backend.device = dataclasses.replace(engine.backend.device, family=family, fault=lambda feature: "", **cpu)
    return engine


def run_every_implementation(engine, case):
    for name in case.implementations(engine):
        try:
            pd = pl.PrimitiveDesc(engine, case.op, case.attr, impl=name)
        except pl.Unimplemented:  # such as Winograd's algorithm, which has no generic kernel
            continue
        if pd.is_generic != (engine.backend.device.family == "generic"):
            continue
        verifier = Verifier(pd)
        memories, stream = load(pd, verifier.inputs), pl.Stream(engine)
        KEPT.append((memories, stream))
        pl.Primitive(pd).execute(stream, **memories)
        outputs = {output: memories[output].to_numpy() for output in verifier.expected}
        verdict = verifier.judge(outputs, is_winograd=pd.algorithm == "winograd")
        assert verdict.ok, f"{pd}: {verdict.faults}"
        print(type(pd.op).__name__, name)


def run_below_thresholds(engine):
    with contextlib.ExitStack() as patches:
        for threshold in THRESHOLDS:
            module, _, name = threshold.rpartition(".")
            patches.enter_context(mock.patch.object(importlib.import_module(module), name, 0))
        for line in BELOW_THRESHOLDS:
            for case in expand(line.split()):
                run_every_implementation(engine, case)


def run_faulty_kernel(engine):
    """The local memory probe with twice its work-items, which then share words, and with an output of one byte."""
    dst = Tensor("dst", pl.MemoryDesc((0,), "s32"), writes=True)
    plan = Plan({"dst": dst.desc}, (Launch("driver/local_probe.cl.mako", 64, (dst,), (1,), (64,)),))
    queue = engine.backend.queue()
    engine.backend.build(plan).run(queue, {"dst": pl.Memory(dst.desc, engine)})
    queue.finish()


if __name__ == "__main__":
    family, *lines = sys.argv[1:]
    engine = simulator(family)
    for line in lines:
        if line == "faulty":
            run_faulty_kernel(engine)
            continue
        for case in small_cases() if line == "samples" else expand(line.split()):
            run_every_implementation(engine, case)
        if line == "samples" and family == "cpu":
            run_below_thresholds(engine)
