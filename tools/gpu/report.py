"""Verify every GPU kernel, sweep its plans, and time it beside cuBLAS, cuDNN or a copy. It saves as it goes."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import dataclasses
import json
import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

import primlib as pl
from primlib.bench.parse.case import Case
from primlib.cl.driver.opencl import VENDOR_LIBRARIES, describe, find_devices
from tools.gpu import measure
from tools.gpu.fit import fit_report
from tools.gpu.suites import SMALL, SUITES, cases, implementations
from tools.gpu.table import table

FORMAT = 1
SUPPORT_LIBRARIES = ("libOpenCL.so.1", "libcuda.so.1", "libnvidia-nvvm.so.4", "libnvidia-ptxjitcompiler.so.1")

_worker: dict[str, Any] = {}


def main() -> int:
    os.environ["PRIMLIB_KERNELS"] = "gpu"
    options = _parse()
    deadline = time.monotonic() + options.minutes * 60
    drivers = _drivers()
    print(json.dumps(drivers, indent=2), flush=True)
    engine = pl.Engine(options.engine)
    device = engine.backend.device
    facts = {field.name: getattr(device, field.name) for field in dataclasses.fields(device) if field.compare}
    suites = {"given": "\n".join(options.problems)} if options.problems else SMALL if device.is_cpu else SUITES
    jobs = [(name, case.repro) for name in options.suites or suites for case in cases(suites[name])]
    report = {"format": FORMAT, "drivers": drivers, "device": facts, "rows": [], "unfinished": len(jobs)}
    report["implementations"] = implementations()
    report["megahertz"] = engine.backend.context.devices[0].max_clock_frequency
    _save(report, options.out)
    # Workers compile and compute references side by side, and take turns to time. A CPU device needs all its cores.
    workers, spawn = 1 if device.is_cpu else options.jobs, multiprocessing.get_context("spawn")
    os.environ.update({} if device.is_cpu else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "2"})
    with (
        spawn.Pool(workers, _start, (options, spawn.Lock())) as pool,
        contextlib.suppress(multiprocessing.TimeoutError),
    ):
        results = pool.imap_unordered(_run, enumerate(jobs))
        for _ in jobs:
            row = results.next(max(0, deadline - time.monotonic()))
            report["rows"] = sorted([*report["rows"], row], key=lambda row: row["number"])
            report["unfinished"] -= 1
            report["fit"] = fit_report(report)
            _save(report, options.out)
    print(table(report))
    return int(report["unfinished"] > 0 or any(row["faults"] for row in report["rows"]))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/gpu-report", description=__doc__)
    add = parser.add_argument
    add("--engine", default="gpu", help="gpu[:N], or opencl-cpu for a small run that needs no GPU")
    add("--out", type=Path, default=Path("gpu-report"), help="the folder for report.json and report.md")
    add("--suite", dest="suites", action="append", choices=SUITES | SMALL, help="run only this suite; may be repeated")
    add("--problems", action="append", metavar="'--conv ...'", help="time these bench arguments instead; use with =")
    add("--plans", type=int, default=4, help="candidates to time for each problem (default 4)")
    add("--no-peers", dest="peers", action="store_false", help="time only primlib; PyTorch is then not needed")
    add("--jobs", type=int, default=max(1, (os.cpu_count() or 1) * 3 // 4), help="worker processes")
    add("--minutes", type=float, default=7.5, help="stop after this long (default 7.5)")
    return parser.parse_args()


def _drivers() -> dict[str, Any]:
    def loads(name: str) -> bool:
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL(name))
        return False

    return {
        "libraries": {name: loads(name) for name in (*VENDOR_LIBRARIES, *SUPPORT_LIBRARIES)},
        "icd_files": sorted(path.name for path in Path("/etc/OpenCL/vendors").glob("*.icd")),
        "devices": [f"{device.name}, {device.driver}" for device in map(describe, find_devices())],
    }


def _start(options: argparse.Namespace, alone: Any) -> None:
    _worker.update(options=options, alone=alone)


def _run(job: tuple[int, tuple[str, str]]) -> measure.Row:
    number, (suite, problem) = job
    options, start = _worker["options"], time.monotonic()
    try:
        engine = pl.Engine(options.engine)
        case: Case = cases(problem)[0]
        if suite == "verify":
            row = measure.verify_plans(engine, case, options.plans * (1 if engine.backend.device.is_cpu else 3))
        else:
            if options.peers:
                from tools.gpu.peers import warm_up

                warm_up(engine.backend.device.is_cpu)
            row = measure.time_plans(engine, case, options.plans, options.peers, _worker["alone"])
    except Exception as error:  # one problem's failure must not cost the rest of a rare run
        row = {"faults": [f"{type(error).__name__}: {str(error)[-800:]}"]}
    return {"number": number, "suite": suite, "problem": problem, "seconds": round(time.monotonic() - start, 1), **row}


def _save(report: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {"report.json": json.dumps(report, indent=1), "report.md": table(report)}.items():
        (folder / "partial").write_text(text)
        (folder / "partial").replace(folder / name)


if __name__ == "__main__":
    raise SystemExit(main())
