"""The values that a timed result gives to the fields of --perf-template."""

from __future__ import annotations

from primlib.bench.parse.perf_template import fill_template
from primlib.bench.run.result import CaseResult
from primlib.bench.run.timing import BurstTiming
from primlib.dtypes import DTYPES


def perf_line(result: CaseResult, timing: BurstTiming) -> str:
    times = {"-": timing.min_ms, "0": timing.avg_ms, "+": timing.max_ms}
    figures = {statistic: _figures(result, ms) for statistic, ms in times.items()}
    return fill_template(result.case.settings.perf_template, _texts(result), figures)


def _texts(result: CaseResult) -> dict[str, str]:
    case = result.case
    texts = {name.replace("-", "_"): _as_text(value) for name, value in case.values.items()}
    types = texts.get("dt", "")
    return {"sdt": types, "cfg": types, **texts} | {
        "engine": result.engine.name if result.engine else "",
        "impl": result.impl,
        "name": case.name,
        "prb": case.canonical,
        "idx": str(case.index),
        "desc": case.problem.text,
        "driver": case.driver.name,
        "attr": " ".join(word for word in case.spelled if word.startswith("--attr-")),
    }


def _as_text(value: object) -> str:
    if isinstance(value, tuple):
        return ":".join(map(str, value))
    return "undef" if value is None else str(value)


def _figures(result: CaseResult, ms: float) -> dict[str, float]:
    case = result.case
    outputs = [case.op.descs[output.name] for output in case.op.outputs]
    written = sum(desc.size * DTYPES[desc.dtype].bits for desc in outputs) // 8
    return {
        "time": ms,
        "ops": case.flops,
        "flops": case.flops / ms * 1e3,
        "bw": case.bytes / ms * 1e3,
        "ibytes": case.bytes - written,
        "obytes": written,
        "iobytes": case.bytes,
        "cpdtime": result.planning_ms,
        "cptime": result.building_ms,
        "ctime": result.planning_ms + result.building_ms,
    }
