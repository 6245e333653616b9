"""The command `primlib compile`, which fills a cache folder with all that an ONNX model needs for ranges of sizes."""

from __future__ import annotations

import argparse
import itertools
import math
import os
import shlex
import shutil
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from primlib import __version__
from primlib.bench.text import UsageError
from primlib.cli import flags
from primlib.errors import DeviceError, PerformanceWarning
from primlib.runtime import settings
from primlib.runtime.engine import Engine

if TYPE_CHECKING:
    from primlib.interop.onnx.header import Port

MAX_COMBINATIONS = 2**16  # of sizes
MAX_INPUT = 2**28  # elements


def add_command(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser("compile", help="compile an ONNX model ahead of time", allow_abbrev=False)
    parser.add_argument("model", type=flags.path, metavar="MODEL.onnx")
    parser.add_argument("--engine", help="auto, gpu, opencl or opencl-cpu, with an optional :N")
    parser.add_argument(
        "--dim", metavar="NAME=FIRST[:LAST]", action="append", default=[], help="the sizes of a dynamic dim; default 1"
    )
    parser.add_argument("--output", type=flags.path, metavar="FOLDER", help="default: MODEL.compiled, in this folder")
    return parser


def run(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    if arguments:
        raise UsageError(f"{arguments[0]}: compile takes one model and the options that --help lists")
    ranges = _parse_ranges(options.dim)
    options.model.open("rb").close()  # a missing model leaves no folder behind
    folder = (options.output or Path(f"{options.model.stem}.compiled")).absolute()
    _use_as_cache(folder)

    from primlib.cl.driver import compiled_folder
    from primlib.cl.driver.ahead import ProgramKeeper
    from primlib.cl.driver.backend import OpenCLBackend
    from primlib.interop.onnx import load
    from primlib.interop.onnx.ahead import ModelPreparer

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PerformanceWarning)  # that the folder is not yet compiled for this engine
        engine = Engine(options.engine)
    if not isinstance(engine.backend, OpenCLBackend):
        raise UsageError(f"the engine is {engine.name}, which compiles nothing; it must be an OpenCL device")
    engine.backend.may_compile_ahead = True  # even if the folder has another model already
    model = load(options.model, engine)
    shapes = _all_shapes(ranges, model.inputs)
    preparer = ModelPreparer(model)
    keeper = ProgramKeeper(engine.backend)
    for each in _with_progress(shapes):
        keeper.keep(preparer.prepare(each))
    for each in shapes[0], shapes[-1]:  # only a run meets what the driver refuses at a launch
        model.run({name: np.ones(each[name], port.dtype) for name, port in model.inputs.items()})
    keeper.keep(())

    if missing := keeper.missing():
        raise DeviceError(f"{folder} lacks {missing} of the {keeper.count} programs; its disk or its cache is full")
    if not preparer.covers_any_order:
        reason = "this model's kernels depend on the sizes that a process meets first"
        warnings.warn(f"{reason}, so a later process may still compile", stacklevel=1)
    description = f"primlib {__version__} on {engine.name} with {engine.backend.device.driver}"
    compiled_folder.add_target(engine.backend.plan_cache.identity, description)
    print(f"{engine.name}: {keeper.count} programs for {len(shapes)} sets of sizes")
    print(f"run with {settings.CACHE_DIR}={shlex.quote(str(folder))}")
    return 0


def _use_as_cache(folder: Path) -> None:
    """Make the folder this process's cache. The tuning file goes with it, because a later process looks there."""
    folder.mkdir(parents=True, exist_ok=True)
    tuning_file = settings.tuning_file()
    os.environ[settings.CACHE_DIR] = str(folder)
    for name in settings.TUNING_FILE, settings.PLAN_CACHE, "POCL_CACHE_DIR", "POCL_KERNEL_CACHE":
        os.environ.pop(name, None)
    if tuning_file.is_file() and tuning_file.resolve() != settings.tuning_file().resolve():
        shutil.copyfile(tuning_file, settings.tuning_file())


def _parse_ranges(given: Sequence[str]) -> dict[str, range]:
    """The sizes of each dim of --dim, the largest first: a size of 1 would let a translation assume too much."""
    ranges = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        bounds = sizes.split(":")
        if not name or len(bounds) > 2 or name in ranges:
            raise UsageError(f"--dim={text}: it must be NAME=SIZE or NAME=FIRST:LAST, once for each name")
        first = settings.parse_int(f"the first size of --dim={text}", bounds[0], 1)
        last = settings.parse_int(f"the last size of --dim={text}", bounds[-1], first)
        ranges[name] = range(last, first - 1, -1)
    count = math.prod(sizes.start - sizes.stop for sizes in ranges.values())
    if count > MAX_COMBINATIONS:
        raise UsageError(f"--dim gives {count} sets of sizes; the limit is {MAX_COMBINATIONS}")
    return ranges


def _all_shapes(ranges: Mapping[str, range], ports: Mapping[str, Port]) -> list[dict[str, tuple[int, ...]]]:
    """The shapes of the inputs for each set of sizes."""
    dynamic = sorted({dim for port in ports.values() for dim in port.dims if isinstance(dim, str)})
    for name in ranges.keys() - dynamic:
        raise UsageError(f"--dim names {name!r}; it must name one of the model's dynamic dims, {dynamic}")
    shapes: list[dict[str, Any]] = []
    for combination in itertools.product(*ranges.values()):
        sizes = dict.fromkeys(dynamic, 1) | dict(zip(ranges, combination))
        shapes.append({name: port.with_sizes(sizes).dims for name, port in ports.items()})
    for name, shape in shapes[0].items():
        if math.prod(shape) > MAX_INPUT:
            raise UsageError(f"{name!r} would have dims {shape}; an input has at most {MAX_INPUT} elements")
    return shapes


def _with_progress(shapes: Sequence[Any]) -> Iterable[Any]:
    if not sys.stderr.isatty():
        return shapes
    from rich.console import Console
    from rich.progress import track

    return track(shapes, "compiling", console=Console(stderr=True), transient=True)
