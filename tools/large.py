"""Run primitives on tensors of more than 2^31 elements, and check every output element: python -m tools.large.

Each problem is a small one, repeated along the outermost dim in memory. Its outputs then repeat too, so the reference
runs only on the small one. No power of 2 is a multiple of that period, so an offset that wraps reads other values.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator

import numpy as np

import primlib as pl
from primlib.bench.check.reference import load
from primlib.bench.parse.grammar import expand
from primlib.bench.run.verify import make_inputs

PERIOD = 3  # of `n`
CHUNK = 2**24  # bytes that are written or compared at once
UNSET = 0x55
PROBLEMS = {
    "eltwise": "--eltwise --dt=s8 --alg=relu {n}x4096",
    "reorder": "--reorder --sdt=s8 --ddt=s8 --stag=abc --dtag=acb {n}x64x64",
    "binary": "--binary --sdt=s8:s8 --ddt=s8 --alg=add --stag=abc:abc --dtag=abc {n}x16x256:1x16x1",
    "reduction": "--reduction --sdt=s8 --ddt=s32 {n}x4096:{n}x1",
    "pool": "--pool --dir=FWD_I --dt=f16 --tag=axb --alg=max mb{n}ic16ih16kh2sh4",
    "conv": "--conv --dir=FWD_I --dt=u8:s8:s32 --stag=axb --wtag=abx --dtag=axb mb{n}ic16ih64oc4kh2sh8oh8ph0",
    "matmul": "--matmul --dt=u8:s8:s32 --stag=ab --wtag=ab --dtag=ab {n}x1024:1024x1",
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.large", description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"of {', '.join(PROBLEMS)}; the default is all")
    parser.add_argument("--engine", default="opencl")
    parser.add_argument("--bits", type=int, default=31, help="the largest tensor has just over 2^BITS elements")
    parser.add_argument("--impl", default="", help="run only implementations whose name has this")
    options = parser.parse_args(arguments)
    if unknown := set(options.problems) - set(PROBLEMS):
        parser.error(f"there is no problem {min(unknown)!r}")
    engine, failures = pl.Engine(options.engine), 0
    for name in options.problems or PROBLEMS:
        for impl, elements, faults, seconds in run(engine, PROBLEMS[name], 2**options.bits, options.impl):
            print(f"{impl} on {elements} elements, {seconds:.1f} s: {'; '.join(faults) or 'right'}", flush=True)
            failures += bool(faults)
    return int(failures > 0)


def run(engine: pl.Engine, line: str, least: int, wanted: str) -> Iterator[tuple[str, int, list[str], float]]:
    """For each implementation: its name, the largest tensor's elements, the faults, and the time of its run."""
    [small] = expand(line.format(n=PERIOD).split())
    repeats = (least + least // 1024) // max(desc.size for desc in small.op.descs.values()) + 1
    [large] = expand(line.format(n=PERIOD * repeats).split())
    reference = pl.PrimitiveDesc(pl.Engine("cpu"), small.op)
    solved, stream = load(reference, make_inputs(reference)), pl.Stream(engine)
    pl.Primitive(reference).execute(pl.Stream(reference.engine), **solved)
    periods = {name: _bytes(memory, 0, memory.desc.nbytes).to_numpy() for name, memory in solved.items()}
    memories = {name: pl.Memory(desc, engine) for name, desc in large.op.descs.items()}
    for name, memory in memories.items():
        _fill(memory, periods[name])
    for impl in (name for name in large.implementations(engine) if wanted in name):
        _fill(memories["dst"], np.full(1, UNSET, np.uint8))
        start = time.perf_counter()
        pl.Primitive(pl.PrimitiveDesc(engine, large.op, impl=impl)).execute(stream, **memories)
        stream.wait()
        seconds, chunks = time.perf_counter() - start, _chunks(memories["dst"], periods["dst"])
        wrong = (at for at, part, expected in chunks if not np.array_equal(part.to_numpy(), expected))
        faults = [f"dst is wrong in the {CHUNK} bytes from {at} on" for at in wrong][:3]
        yield impl, max(memory.desc.size for memory in memories.values()), faults, seconds


def _bytes(memory: pl.Memory, start: int, count: int) -> pl.Memory:
    return memory.view(pl.MemoryDesc((count,), "u8"), start)


def _chunks(memory: pl.Memory, period: np.ndarray) -> Iterator[tuple[int, pl.Memory, np.ndarray]]:
    """Each piece's first byte, its view, and the bytes that it has if the memory repeats `period`."""
    pattern, nbytes = np.tile(period, max(1, CHUNK // period.size)), memory.desc.nbytes
    for start in range(0, nbytes, pattern.size):
        part = pattern[: nbytes - start]
        yield start, _bytes(memory, start, part.size), part


def _fill(memory: pl.Memory, period: np.ndarray) -> None:
    for _, part, values in _chunks(memory, period):
        part.write(values)


if __name__ == "__main__":
    raise SystemExit(main())
