"""primlib run"""

from __future__ import annotations

import argparse
import statistics
import time
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from primlib.bench.options import natural
from primlib.bench.tokens import UsageError
from primlib.engine import Engine


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser("run", help="run and time an ONNX model", allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL.onnx")
    parser.add_argument("--engine", help="auto, gpu, opencl, opencl-cpu or cpu, with an optional :N")
    parser.add_argument(
        "--input", metavar="[NAME=]FILE", action="append", default=[], help="a .npy file; inputs without one are random"
    )
    parser.add_argument(
        "--dim", metavar="NAME=SIZE", action="append", default=[], help="a dynamic dim of random inputs; default 1"
    )
    parser.add_argument("--output", metavar="FILE", help="save the outputs, as a .npz file")
    parser.add_argument("--runs", type=natural, default=10, help="timed runs after the first; default 10")
    parser.add_argument("--profile", action="store_true", help="print the time of each step")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    started = time.perf_counter()
    from primlib.interop.onnx import load

    if arguments:
        raise UsageError(f"{arguments[0]}: run takes one model and the options that --help lists")
    model = load(options.model, Engine(options.engine))
    inputs = _read_inputs(options.input, list(model.inputs))
    sizes = _sizes(options.dim, model.inputs, inputs)
    inputs |= {name: _random(port, sizes) for name, port in model.inputs.items() if name not in inputs}
    program = model.program(inputs)
    _show_compiling(program, inputs)
    outputs = model.run(inputs)
    first = time.perf_counter() - started
    if options.output is not None:
        _save(options.output, outputs)
    for name, array in outputs.items():
        extremes = f", from {float(array.min()):.6g} to {float(array.max()):.6g}" if array.size else ""
        print(f"{name!r}: {array.dtype} {array.shape}{extremes}")
    if options.profile:
        print(program.profile())
    times = [_seconds(model, inputs) for _ in range(options.runs)]
    median = f"; then {statistics.median(times) * 1e3:.3f} ms a run, the median of {len(times)}" if times else ""
    print(f"{model.engine.name}: first result after {first:.2f} s{median}")
    return 0


def _show_compiling(program: Any, inputs: dict[str, np.ndarray]) -> None:
    """A first run, step by step: each waits for its own kernels."""
    for name in program.inputs:
        program.set(name, inputs[name])
    machine, console = program._machine, Console(stderr=True)
    steps = list(zip(machine.primitives, machine.arguments))
    for primitive, memories in track(
        steps, "compiling", console=console, transient=True, disable=not console.is_terminal
    ):
        primitive.execute(machine.stream, **memories)
        machine.stream.wait()


def _seconds(model: Any, inputs: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start


def _read_inputs(given: Sequence[str], names: Sequence[str]) -> dict[str, np.ndarray]:
    inputs = {}
    for text in given:
        name = next((name for name in names if text.startswith(f"{name}=")), names[0] if len(names) == 1 else None)
        if name is None or name in inputs:
            raise UsageError(f"--input={text}: it must start with NAME=, once for each of {list(names)}")
        with open(text.removeprefix(f"{name}="), "rb") as file:
            try:
                inputs[name] = np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                raise UsageError(f"--input={text}: it is not a .npy file of numbers: {error}") from None
    return inputs


def _sizes(given: Sequence[str], ports: Any, inputs: dict[str, np.ndarray]) -> dict[Any, int]:
    """Of the dynamic dims: from the files, and from --dim."""
    sizes = {dim: size for name, array in inputs.items() for dim, size in zip(ports[name].dims, array.shape)}
    dynamic = sorted({dim for port in ports.values() for dim in port.dims if isinstance(dim, str)})
    for text in given:
        name, _, size = text.rpartition("=")
        if name not in dynamic:
            raise UsageError(f"--dim={text}: it must be NAME=SIZE for one of the dynamic dims, {dynamic}")
        sizes[name] = natural(size)
    return sizes


def _random(port: Any, sizes: dict[Any, int]) -> np.ndarray:
    """Integers are 1, which is a valid token and a mask that hides nothing."""
    shape = [sizes.get(dim, 1) if isinstance(dim, str) else dim for dim in port.dims]
    values = np.ones(shape) if port.dtype.kind in "biu" else np.random.default_rng(0).standard_normal(shape)
    return np.asarray(values).astype(port.dtype)


def _save(path: str, outputs: dict[str, np.ndarray]) -> None:
    """Not `np.savez`, which keeps the names `file` and `allow_pickle` for itself. bf16 is widened, as .npy lacks it."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array.astype("f4") if array.dtype.kind == "V" else array)
