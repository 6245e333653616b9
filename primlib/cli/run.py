"""The command `primlib run`, which runs and times an ONNX model."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time
import tokenize
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from primlib.bench.notation.options import natural
from primlib.bench.parse.tokens import expand_home
from primlib.bench.text import UsageError
from primlib.cli import flags
from primlib.runtime.engine import Engine

if TYPE_CHECKING:
    from primlib.graph import Program
    from primlib.interop.onnx.model import Model, Port

Arrays = dict[str, np.ndarray]
MAX_RANDOM_INPUT = 2**28  # elements


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser("run", help="run and time an ONNX model", allow_abbrev=False)
    parser.add_argument("model", type=flags.path, metavar="MODEL.onnx")
    parser.add_argument("--engine", help="auto, gpu, opencl, opencl-cpu or cpu, with an optional :N")
    parser.add_argument(
        "--input", metavar="[NAME=]FILE", action="append", default=[], help="a .npy file; inputs without one are random"
    )
    parser.add_argument(
        "--dim", metavar="NAME=SIZE", action="append", default=[], help="a dynamic dim of random inputs; default 1"
    )
    parser.add_argument("--output", type=flags.path, metavar="FILE", help="save the outputs, as a .npz file")
    parser.add_argument("--runs", type=flags.natural, default=10, help="timed runs after the first; default 10")
    parser.add_argument("--profile", action="store_true", help="print the time of each step")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    started = time.perf_counter()
    from primlib.interop.onnx import load

    if arguments:
        raise UsageError(f"{arguments[0]}: run takes one model and the options that --help lists")
    model = load(options.model, Engine(options.engine))
    inputs = _read_inputs(options.input, list(model.inputs))
    sizes = _dynamic_sizes(options.dim, model.inputs, inputs)
    inputs |= {name: _random_input(name, port, sizes) for name, port in model.inputs.items() if name not in inputs}
    if not model.runs_in_stages:
        _show_compiling(model.program(inputs), inputs)
    outputs = model.run(inputs)
    first_result_s = time.perf_counter() - started
    if options.output is not None:
        _save(options.output, _arrays_in(outputs))
    for name, array in _arrays_in(outputs).items():
        extremes = f", from {float(array.min()):.6g} to {float(array.max()):.6g}" if array.size else ""
        print(f"{name!r}: {array.dtype} {array.shape}{extremes}")
    for program in model.programs(inputs) if options.profile or options.runs else ():
        if options.profile:
            print(program.profile())
        program.prepare()  # or the timed runs would use stand-ins while the model's own kernels compile
    times = [_time_one_run(model, inputs) for _ in range(options.runs)]
    median = f"; then {statistics.median(times) * 1e3:.3f} ms a run, the median of {len(times)}" if times else ""
    print(f"{model.engine.name}: first result after {first_result_s:.2f} s{median}")
    return 0


def _arrays_in(outputs: Mapping[str, Any]) -> Arrays:
    """The outputs' arrays. Those of a sequence `y` are called `y.0`, `y.1` and so on. An empty optional has none."""
    arrays: dict[str, np.ndarray] = {}
    for name, output in outputs.items():
        if isinstance(output, list):
            arrays |= {f"{name}.{number}": array for number, array in enumerate(output)}
        elif output is not None:
            arrays[name] = output
    return arrays


def _show_compiling(program: Program, inputs: Arrays) -> None:
    """On a terminal, run the program once under a progress bar. Each step waits for its own kernels to compile."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import track

        console = Console(stderr=True)
        for name in program.inputs:
            program.set(name, inputs[name])
        program.execute(progress=lambda steps: track(steps, "compiling", console=console, transient=True))


def _time_one_run(model: Model, inputs: Arrays) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def _read_inputs(given: Sequence[str], names: Sequence[str]) -> Arrays:
    """Load the files of --input. A model with a single input needs no NAME=."""
    inputs = {}
    only_name = names[0] if len(names) == 1 else None
    for text in given:
        name = next((name for name in names if text.startswith(f"{name}=")), only_name)
        if name is None or name in inputs:
            raise UsageError(f"--input={text}: it must start with NAME=, once for each of {list(names)}")
        path = expand_home(text.removeprefix(f"{name}="))
        try:
            inputs[name] = np.array(np.lib.format.open_memmap(path, "r"))  # so that a false header allocates nothing
        except (ValueError, TypeError, IndexError, OverflowError, SyntaxError, tokenize.TokenError) as error:
            raise UsageError(f"--input={text}: it is not a .npy file of numbers: {error}") from None
    return inputs


def _dynamic_sizes(given: Sequence[str], ports: Mapping[str, Port], inputs: Arrays) -> dict[int | str, int]:
    """Return the sizes that the input files and --dim give to the model's dynamic dims."""
    sizes: dict[int | str, int] = {}
    for name, array in inputs.items():
        sizes.update(zip(ports[name].dims, array.shape))
    dynamic = sorted({dim for port in ports.values() for dim in port.dims if isinstance(dim, str)})
    for text in given:
        name, _, size = text.rpartition("=")
        if name not in dynamic:
            raise UsageError(f"--dim={text}: it must be NAME=SIZE for one of the dynamic dims, {dynamic}")
        if name in sizes and name != "?" and sizes[name] != natural(size):
            raise UsageError(f"--dim={text}: a file or another --dim has made that {sizes[name]}")
        sizes[name] = natural(size)
    return sizes


def _random_input(name: str, port: Port, sizes: Mapping[int | str, int]) -> np.ndarray:
    """Make up an input. Its integers are all 1, which is a valid token, and a mask that hides nothing."""
    shape = tuple(sizes.get(dim, 1) if isinstance(dim, str) else dim for dim in port.dims)
    if math.prod(max(1, size) for size in shape) > MAX_RANDOM_INPUT:
        raise UsageError(f"{name!r} has dims {shape}; a random input has at most {MAX_RANDOM_INPUT} elements")
    if port.dtype.kind in "biu":
        return np.ones(shape, port.dtype)
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(port.dtype, copy=False)


def _save(path: Path, outputs: Arrays) -> None:
    """Write a .npz file, with bf16 as f32. `np.savez` cannot save an output that is called `file` or `allow_pickle`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array.astype("f4") if array.dtype.kind == "V" else array)
