"""Check every implementation against the reference, on seeded random problems."""

from __future__ import annotations

import argparse
import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.fuzzing import log
from tools.fuzzing.draws import BLOCK
from tools.fuzzing.log import Record
from tools.fuzzing.problem import Problem
from tools.fuzzing.worker import Worker


def _seeds(text: str) -> range:
    if not (match := re.fullmatch("([0-9]+)(?::([0-9]+)(?::([1-9][0-9]*))?)?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} must be SEED or START:STOP[:STEP]")
    return range(int(match[1]), int(match[2] or int(match[1]) + 1), int(match[3] or 1))


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch("([0-9]+)/([0-9]+)", text)) or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} must be I/N, with I from 0 to N - 1")
    return int(match[1]), int(match[2])


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tools/fuzz", description=__doc__)
    add = parser.add_argument
    add("seeds", nargs="*", type=_seeds, help="each a SEED, or START:STOP[:STEP] as in a slice")
    add("--log", type=Path, help="a file that keeps the results; seeds that have passed there are not run again")
    add("--include", type=Path, action="append", default=[], help="the log of another shard, for the summary")
    add("--shard", type=_shard, default=(0, 1), help="I/N takes every Nth kin, from the Ith on")
    add("--timeout", type=float, default=300, help="seconds from which one implementation counts as hung")
    add("--plugin", action="append", default=[], help="a Python file with kernels of your own")
    add("--unoptimised", action="append", default=[], help="implementations to compile quickly, as a name or a glob")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    records = log.read([*options.include, *([options.log] if options.log and options.log.exists() else [])])
    (shard, shards), worker = options.shard, Worker(options.timeout, options.plugin, options.unoptimised)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(worker):
        for seed in (seed for seeds in options.seeds for seed in seeds if seed // BLOCK % shards == shard):
            problem, old, start = Problem.of(seed), records.get(seed), time.perf_counter()
            if old and old.digest == problem.digest and not old.failures:
                continue
            runs = worker.check(seed)
            records[seed] = Record(seed, problem.digest, type(problem.op).__name__, time.perf_counter() - start, runs)
            if options.log:
                records[seed].append_to(options.log)
            for line in _failures(problem, records[seed]):
                print(line, flush=True)
    print(*log.summary(records.values()), sep="\n")
    return int(any(record.failures for record in records.values()))


def _failures(problem: Problem, record: Record) -> Iterator[str]:
    for run in record.failures:
        yield f"FAILED tools/fuzz {record.seed}: {run.impl}, plan {run.plan or 'default'}"
        special = f", {problem.special} in {problem.spoiled}" * bool(problem.spoiled)
        placing = f"misalign {problem.misalign}, in place {problem.inplace}"
        yield f"  device {problem.devices[run.family]}, {placing}{special}"
        yield f"  PRIMLIB_KERNELS={run.family} {problem.bench_command(run.impl)}"
        yield from (f"  {fault}" for fault in run.faults)
