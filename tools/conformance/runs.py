"""Running one of benchdnn's files into a folder of rows."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

DRIVERS = (
    *("conv", "deconv", "ip", "matmul", "pool", "lrn", "eltwise", "softmax", "binary", "reduction", "reorder"),
    *("concat", "sum", "prelu", "shuffle", "bnorm", "gnorm", "lnorm", "resampling"),
)
TIMED_COLD = ("conv", "matmul", "pool", "lrn", "eltwise")
SAMPLE = 300
VERSION = 1  # of the note that gives a cold run's time
ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Run:
    driver: str
    kind: str  # "smoke" or "ci"
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.driver}_{self.kind}"

    @property
    def rows(self) -> Path:
        return self.folder / f"{self.name}.jsonl"

    @property
    def is_cold(self) -> bool:
        return self.kind == "smoke" and self.driver in TIMED_COLD

    @property
    def cold_seconds(self) -> float | None:
        note = self.rows.with_suffix(".cold")
        return json.loads(note.read_text())["seconds"] if note.exists() else None

    def arguments(self, inputs: Path) -> list[str]:
        return [f"--{self.driver}", f"--batch={inputs.resolve() / self.driver / f'test_{self.name}'}"]

    def perform(self, inputs: Path, engine: str) -> None:
        """The rows get their name only once the run has reached its end: Ctrl-C prints a summary too."""
        partial, log = self.rows.with_suffix(".partial"), self.rows.with_suffix(".log")
        command = [sys.executable, "-m", "primlib", "bench", f"--engine={engine}", f"--json={partial.resolve()}"]
        command += [*[f"--sample={SAMPLE}"] * (self.kind == "ci"), *self.arguments(inputs)]
        with tempfile.TemporaryDirectory() as empty, log.open("w") as output:
            caches = dict.fromkeys(("PRIMLIB_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"), empty)
            inherited = {name: value for name, value in os.environ.items() if name != "POCL_CACHE_DIR"}
            env = (inherited | caches if self.is_cold else os.environ) | {"PRIMLIB_TUNING_FILE": os.devnull}
            start = time.perf_counter()
            status = subprocess.run(command, cwd=ROOT, env=env, stdout=output, stderr=output, check=False).returncode
            seconds = time.perf_counter() - start
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{self.name}: {seconds:.0f} s, status {status}, {last}", flush=True)
        if status in (0, 1) and last.startswith("tests:"):
            if self.is_cold:
                self.rows.with_suffix(".cold").write_text(json.dumps({"version": VERSION, "seconds": seconds}))
            partial.replace(self.rows)
