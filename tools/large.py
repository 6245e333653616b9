"""Run primitives on tensors of more than 2^31 elements, and check every output element: python -m tools.large.

Each problem is a small one, repeated along the outermost dim in memory. Its outputs then repeat too, so the reference
runs only on the small one. No power of 2 is a multiple of that period, so an offset that wraps reads other values.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import primlib as pl
from primlib.bench.check.reference import load
from primlib.bench.parse.grammar import expand
from primlib.bench.run.verify import make_inputs
from primlib.op import Op

PERIOD = 3  # the `n` of the small problem
CHUNK = 2**24  # this many bytes are written or compared at once
UNSET = 0x55  # every byte of dst holds this before a run
# Their narrow types keep the memory within reach, and their layouts keep `n` outermost.
PROBLEMS = {
    "eltwise": "--eltwise --dt=s8 --alg=relu {n}x4096",
    "reorder": "--reorder --sdt=s8 --ddt=s8 --stag=abc --dtag=acb {n}x64x64",
    "binary": "--binary --sdt=s8:s8 --ddt=s8 --alg=add --stag=abc:abc --dtag=abc {n}x16x256:1x16x1",
    "reduction": "--reduction --sdt=s8 --ddt=s32 {n}x4096:{n}x1",
    "pool": "--pool --dir=FWD_I --dt=f16 --tag=axb --alg=max mb{n}ic16ih16kh2sh4",
    "conv": "--conv --dir=FWD_I --dt=u8:s8:s32 --stag=axb --wtag=abx --dtag=axb mb{n}ic16ih64oc4kh2sh8oh8ph0",
    "matmul": "--matmul --dt=u8:s8:s32 --stag=ab --wtag=ab --dtag=ab {n}x1024:1024x1",
}


class Outcome(NamedTuple):
    impl: str
    elements: int  # in the largest tensor
    faults: list[str]
    seconds: float


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.large", description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"of {', '.join(PROBLEMS)}; the default is all")
    parser.add_argument("--engine", default="opencl")
    parser.add_argument("--bits", type=int, default=31, help="the largest tensor has just over 2^BITS elements")
    parser.add_argument("--impl", default="", help="run only implementations whose name has this")
    options = parser.parse_args(arguments)
    for name in options.problems:
        if name not in PROBLEMS:
            parser.error(f"there is no problem {name!r}")
    engine = pl.Engine(options.engine)
    status = 0
    for name in options.problems or PROBLEMS:
        for outcome in run(engine, PROBLEMS[name], 2**options.bits, options.impl):
            verdict = "; ".join(outcome.faults) or "right"
            print(f"{outcome.impl} on {outcome.elements} elements, {outcome.seconds:.1f} s: {verdict}", flush=True)
            if outcome.faults:
                status = 1
    return status


def run(engine: pl.Engine, line: str, least: int, wanted: str) -> Iterator[Outcome]:
    """Run a problem at just over `least` elements, on each implementation whose name contains `wanted`."""
    [small] = expand(line.format(n=PERIOD).split())
    repeats = (least + least // 1024) // max(desc.size for desc in small.op.descs.values()) + 1
    [large] = expand(line.format(n=PERIOD * repeats).split())
    periods = _bytes_after_reference(small.op)
    memories = {name: pl.Memory(desc, engine) for name, desc in large.op.descs.items()}
    for name, memory in memories.items():
        _fill(memory, periods[name])
    elements = max(memory.desc.size for memory in memories.values())
    stream = pl.Stream(engine)
    for impl in large.implementations(engine):
        if wanted not in impl:
            continue
        _fill(memories["dst"], np.full(1, UNSET, np.uint8))
        start = time.perf_counter()
        pl.Primitive(pl.PrimitiveDesc(engine, large.op, impl=impl)).execute(stream, **memories)
        stream.wait()
        seconds = time.perf_counter() - start
        faults = [
            f"dst is wrong in the {CHUNK} bytes from {offset} on"
            for offset, part, expected in _chunks(memories["dst"], periods["dst"])
            if not np.array_equal(part.to_numpy(), expected)
        ]
        yield Outcome(impl, elements, faults[:3], seconds)


def _bytes_after_reference(op: Op) -> dict[str, np.ndarray]:
    """Run the op on the NumPy engine, and return the bytes of each argument."""
    pd = pl.PrimitiveDesc(pl.Engine("cpu"), op)
    memories = load(pd, make_inputs(pd))
    pl.Primitive(pd).execute(pl.Stream(pd.engine), **memories)
    return {name: _bytes(memory, 0, memory.desc.nbytes).to_numpy() for name, memory in memories.items()}


def _bytes(memory: pl.Memory, start: int, count: int) -> pl.Memory:
    return memory.view(pl.MemoryDesc((count,), "u8"), start)


def _chunks(memory: pl.Memory, period: np.ndarray) -> Iterator[tuple[int, pl.Memory, np.ndarray]]:
    """Yield each chunk's offset, a view of it, and the bytes that it holds if the memory repeats `period`."""
    pattern = np.tile(period, max(1, CHUNK // period.size))
    nbytes = memory.desc.nbytes
    for start in range(0, nbytes, pattern.size):
        part = pattern[: nbytes - start]
        yield start, _bytes(memory, start, part.size), part


def _fill(memory: pl.Memory, period: np.ndarray) -> None:
    for _, part, values in _chunks(memory, period):
        part.write(values)


if __name__ == "__main__":
    raise SystemExit(main())
