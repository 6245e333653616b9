"""The line that PRIMLIB_VERBOSE=profile prints for each run of a primitive."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from primlib.errors import Unimplemented
from primlib.planning.dispatch import PrimitiveDesc
from primlib.runtime import verbose
from primlib.runtime.profiling import PlanInfo


class TimedRun(NamedTuple):
    impl_name: str
    plan: PlanInfo
    compile_times: Sequence[float]  # milliseconds, of the kernels that were compiled for this run
    host_ms: float
    device_ms: float


def log_run(run: TimedRun, pd: PrimitiveDesc, is_in_place: bool) -> None:
    # PoCL generates a kernel's code at its first launch, so the host's wait beyond the kernels is compile time too.
    compile_ms = sum(run.compile_times) + run.host_ms - run.device_ms
    compiling = f"compiled in {compile_ms:.0f} ms" if run.compile_times else "cache hit"
    measured = f"{run.impl_name}, plan {run.plan}, {compiling}, device {run.device_ms:.4f} ms"
    verbose.log("profile", measured + _problem_for_bench(pd, is_in_place))


def _problem_for_bench(pd: PrimitiveDesc, is_in_place: bool) -> str:
    try:
        return verbose.ARGUMENTS + shlex.join(pd.bench_args(inplace=is_in_place))
    except Unimplemented as reason:
        return f"{verbose.NO_ARGUMENTS}{type(pd.op).__name__}: {reason}"
