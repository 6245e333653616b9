"""Running one of benchdnn's test files, and keeping its results in a folder."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from primlib.bench.drivers import BENCHDNN_DRIVERS, DRIVERS_AND_ALIASES

DRIVERS = tuple(name for name in BENCHDNN_DRIVERS if name in DRIVERS_AND_ALIASES)
WITHOUT_SMOKE = ("rnn",)  # benchdnn has no smoke file for these
# The ci files of the drivers that have more than one, as in test_lstm_ci.
CI_FILES = {"matmul": ("matmul", "matmul_grouped"), "rnn": ("rnn", "lstm", "gru", "augru")}
TIMED_COLD = ("conv", "matmul", "pool", "lrn", "eltwise")  # their smoke files are timed with empty caches
SAMPLE = 300  # how many problems of a ci file are run
VERSION = 1  # of the file that holds a cold run's time
ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class FileRun:
    """One test file, and the place of its results."""

    driver: str
    name: str  # what follows "test_" in the file's name
    folder: Path

    @property
    def kind(self) -> str:
        """Either "smoke" or "ci"."""
        return self.name.rpartition("_")[2]

    @property
    def rows_path(self) -> Path:
        return self.folder / f"{self.name}.jsonl"

    @property
    def is_cold(self) -> bool:
        return self.kind == "smoke" and self.driver in TIMED_COLD

    @property
    def cold_seconds(self) -> float | None:
        note = self.rows_path.with_suffix(".cold")
        return json.loads(note.read_text())["seconds"] if note.exists() else None

    @property
    def was_unoptimised(self) -> bool:
        return self.rows_path.with_suffix(".unoptimised").exists()

    def arguments(self, inputs: Path) -> list[str]:
        return [f"--{self.driver}", f"--batch={inputs.resolve() / self.driver / f'test_{self.name}'}"]

    def perform(self, inputs: Path, engine: str, is_unoptimised: bool = False) -> None:
        """Run the file. Its rows get their final name only if the run reaches its end."""
        partial = self.rows_path.with_suffix(".partial")
        log = self.rows_path.with_suffix(".log")
        command = [sys.executable, "-m", "primlib", "bench", f"--engine={engine}", f"--json={partial.resolve()}"]
        if self.kind == "ci":
            command.append(f"--sample={SAMPLE}")
        command += self.arguments(inputs)
        with tempfile.TemporaryDirectory() as empty_folder, log.open("w") as output:
            environment = self._environment(empty_folder)
            if is_unoptimised:
                environment["PYOPENCL_BUILD_OPTIONS"] = "-cl-opt-disable"
            start = time.perf_counter()
            status = subprocess.run(command, cwd=ROOT, env=environment, stdout=output, stderr=output).returncode
            seconds = time.perf_counter() - start
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{self.name}: {seconds:.0f} s, status {status}, {last_line}", flush=True)
        if status in (0, 1) and last_line.startswith("tests:"):  # Ctrl-C prints a summary too, but has another status
            self.rows_path.with_suffix(".unoptimised").unlink(missing_ok=True)
            if is_unoptimised:
                self.rows_path.with_suffix(".unoptimised").touch()
            elif self.is_cold:
                self.rows_path.with_suffix(".cold").write_text(json.dumps({"version": VERSION, "seconds": seconds}))
            partial.replace(self.rows_path)

    def _environment(self, empty_folder: str) -> dict[str, str]:
        """Return the environment of a run, which has no tuning file, and if it is cold, no compiler's cache."""
        environment = os.environ | {"PRIMLIB_TUNING_FILE": os.devnull}
        if self.is_cold:
            environment.pop("POCL_CACHE_DIR", None)
            environment |= dict.fromkeys(("PRIMLIB_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"), empty_folder)
        return environment


def file_runs(folder: Path) -> list[FileRun]:
    """List every smoke file and every ci file."""
    runs = []
    for driver in DRIVERS:
        smoke = [] if driver in WITHOUT_SMOKE else [f"{driver}_smoke"]
        ci = [f"{stem}_ci" for stem in CI_FILES.get(driver, (driver,))]
        runs += [FileRun(driver, name, folder) for name in smoke + ci]
    return runs
