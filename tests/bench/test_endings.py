"""Ctrl-C, a closed pipe, and output that cannot be written."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.processes import start

HUNDRED = ",".join(map(str, range(100)))
MAIN = """
    import signal, time
    from primlib.bench.run.result import CaseResult
    from primlib.cli import tune
    from primlib.cli import main

    def deaf_at_the_second(case, *_):  # as the main thread is while it waits for a kernel
        if case.index:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            print("waiting", flush=True)
            time.sleep(999)
        return CaseResult(case, "TUNED")

    tune.tune = deaf_at_the_second
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.exit(main(os.environ["LINE"].split()))
"""


def interrupted(line, after, **settings):
    process = start(MAIN, LINE=line, **settings)
    try:
        head = b"".join(process.stdout.buffer.raw.readline() for _ in range(after)).decode()
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 130, err
    return (head + out).splitlines(), err


@pytest.mark.parametrize(("mode", "lines_each"), [("L", 1), ("S --perf-template=def", 2)])
def test_ctrl_c_leaves_whole_rows_and_a_summary_that_counts_them(tmp_path, mode, lines_each):
    problem = f"--eltwise --alpha={HUNDRED} --beta={HUNDRED} 2"
    lines, err = interrupted(f"bench --engine=cpu --mode={mode} --json={tmp_path}/rows {problem}", after=2)
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    assert lines[-1].startswith(f"tests:{len(rows)} ") and f"interrupted after {len(rows)} of 10000 cases" in err
    assert sum("--eltwise" in line for line in lines) == lines_each * len(rows)


def test_ctrl_c_does_not_wait_for_a_kernel(tmp_path):
    lines, _ = interrupted("tune --engine=opencl --eltwise 1 2", after=3, PRIMLIB_TUNING_FILE=tmp_path / "tuning")
    assert lines[-2:] == ["waiting", "tests:1 tuned:1 skipped:0 failed:0"]


def test_a_run_gives_ctrl_c_back(primlib):
    before = signal.getsignal(signal.SIGINT)
    primlib("bench --mode=L --eltwise 2")
    assert (signal.getsignal(signal.SIGINT), signal.set_wakeup_fd(-1)) == (before, -1)


def listing_into(output):
    command = [sys.executable, "-m", "primlib", "bench", "--mode=L", "--conv", "--batch=vgg19"]
    done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    os.close(output)
    return done.returncode, done.stderr


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    assert listing_into(writing) == (1, "")


def test_a_full_disk_gets_one_message():
    assert listing_into(os.open("/dev/full", os.O_WRONLY)) == (2, "primlib: [Errno 28] No space left on device\n")


@pytest.mark.parametrize("option", ["--json=file/rows", "--dump=file/dump", "--plot=folder.png"])
def test_an_unwritable_path_is_refused_before_anything_runs(primlib, tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "folder.png").mkdir()
    status, out, err = primlib(f"bench --engine=opencl {option} --eltwise 2")
    assert (status, out) == (2, "") and "{} is '{}'; it cannot be written: ".format(*option.split("=")) in err


def test_a_missing_device_leaves_the_old_rows(primlib, tmp_path):
    (tmp_path / "rows").write_text("old")
    status, out, _ = primlib(f"bench --json={tmp_path}/rows --engine=cpu --eltwise 2 --engine=gpu:99 2")
    assert (status, out, (tmp_path / "rows").read_text()) == (2, "", "old")
