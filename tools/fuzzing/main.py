"""Check every implementation against the reference, on seeded random problems."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.fuzzing import log
from tools.fuzzing.draws import BLOCK_SEEDS
from tools.fuzzing.log import SeedRecord
from tools.fuzzing.worker import Worker, checker_of


def _seeds(text: str) -> range:
    match = re.fullmatch("([0-9]+)(?::([0-9]+)(?::([1-9][0-9]*))?)?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} must be SEED or START:STOP[:STEP]")
    start, stop, step = match.groups()
    return range(int(start), int(stop) if stop else int(start) + 1, int(step or 1))


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch("([0-9]+)/([0-9]+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} must be I/N, with I from 0 to N - 1")
    return int(match[1]), int(match[2])


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tools/fuzz", description=__doc__)
    add = parser.add_argument
    add("seeds", nargs="*", type=_seeds, help="each a SEED, or START:STOP[:STEP] as in a slice")
    add("--programs", action="store_true", help="make a program of each seed, and not one primitive's problem")
    add("--log", type=Path, help="a file that keeps the results; seeds that have passed there are not run again")
    add("--include", type=Path, action="append", default=[], help="the log of another shard, for the summary")
    add("--shard", type=_shard, default=(0, 1), help="I/N takes every Nth block of 24 seeds, from the Ith on")
    add("--timeout", type=float, default=300, help="seconds from which one implementation counts as hung")
    add("--plugin", action="append", default=[], help="a Python file with kernels of your own")
    add("--unoptimised", action="append", default=[], help="implementations to compile quickly, as a name or a glob")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    logs = list(options.include)
    if options.log and options.log.exists():
        logs.append(options.log)
    records = log.read(logs)
    worker = Worker(options.timeout, options.plugin, options.unoptimised)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(worker):
        for seed in _seeds_of_shard(options.seeds, *options.shard):
            checker = checker_of(seed, options.programs)
            earlier = records.get(seed)
            if earlier and earlier.digest == checker.digest and not earlier.failures:
                continue
            start = time.perf_counter()
            runs = worker.check(seed, options.programs)
            record = SeedRecord(seed, checker.digest, checker.kind, time.perf_counter() - start, runs)
            records[seed] = record
            if options.log:
                record.append_to(options.log)
            for run in record.failures:
                print(*checker.describe(run), *(f"  {fault}" for fault in run.faults), sep="\n", flush=True)
    print(*log.summary(records.values()), sep="\n")
    return 1 if any(record.failures for record in records.values()) else 0


def _seeds_of_shard(ranges: Sequence[range], shard: int, shard_count: int) -> Iterator[int]:
    """Yield the seeds of every Nth block, so that a series stays in the process that compiles its programs."""
    for seed in itertools.chain.from_iterable(ranges):
        if (seed // BLOCK_SEEDS) % shard_count == shard:
            yield seed
