"""--dump: all that someone without primlib needs to build, run and check a case's kernels."""

from __future__ import annotations

import contextlib
import itertools
import json
import platform
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from primlib import __version__
from primlib.bench.case import Case
from primlib.bench.report.summary import command
from primlib.bench.run.guard import sharing
from primlib.bench.run.verify import Verifier
from primlib.bench.text import printable
from primlib.cl.codegen.render import kernel_name, render
from primlib.cl.driver import standalone
from primlib.cl.driver.compiler import build_options
from primlib.cl.profiles import profiles_json
from primlib.cl.steps import Step, steps
from primlib.dtypes import DTYPES, convert
from primlib.errors import DeviceError
from primlib.layout import MemoryDesc
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.hostdata import pack


def before_build(root: Path, case: Case, pd: PrimitiveDesc, verifier: Verifier) -> Path:
    """Write a new folder under `root`. Nothing here asks the driver to build or launch."""
    folder, backend = _new_folder(root, case.index), pd.engine.backend
    (folder / "command.txt").write_text(printable(command(case)) + "\n", encoding="utf-8")
    versions = {"primlib": __version__, "python": platform.python_version(), "system": platform.platform()}
    _save(folder / "versions.json", versions | {name: metadata.version(name) for name in ("numpy", "pyopencl", "mako")})
    report = dispatch(pd.engine, pd.op, pd.attr, impl=pd.impl_name if pd._forced else None)
    (folder / "dispatch.txt").write_text(f"{report}\n", encoding="utf-8")
    _save(folder / "device.json", profiles_json([backend]))
    launches = {
        "version": standalone.VERSION,
        "device": backend.device.name,
        "impl": pd.impl_name,
        "plan": str(pd.plan),
        "kernels": [_kernel(folder, *numbered) for numbered in enumerate(steps(pd._plan, backend.device))],
        "bytes": {name: desc.nbytes for name, desc in pd.descs.items()} | {"scratchpad": pd.scratchpad_size},
        "inputs": {name: _input(folder, name, values, pd.descs[name]) for name, values in verifier.inputs.items()},
        "in_place": sharing(pd, case.inplace),
        "outputs": {name: _output(folder, name, pd, verifier) for name in verifier.expected},
    }
    _save(folder / "launches.json", launches)
    shutil.copyfile(standalone.__file__, folder / "replay.py")
    return folder


def after_build(folder: Path, primitive: Primitive) -> None:
    """Wait for the build, and save its log before anything is launched. An error is left to the launch."""
    try:
        log = "".join(f"{kernel}\n{kernel.build_log}\n" for kernel in primitive.kernels)
    except DeviceError as error:
        log = f"{error.build_log or error}\n"
    (folder / "build.log").write_text(log, encoding="utf-8")


def _new_folder(root: Path, index: int) -> Path:
    """Another process may be dumping into the same root."""
    root.mkdir(parents=True, exist_ok=True)
    folder, numbers = root / f"case{index}", itertools.count(2)
    while True:
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = root / f"case{index}-{next(numbers)}"


def _save(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def _kernel(folder: Path, number: int, step: Step) -> dict[str, Any]:
    launch, file = step.launch, f"{number}_{kernel_name(step.launch)}.cl"
    (folder / file).write_text(render(launch, step.aligned), encoding="utf-8")
    return {
        "name": kernel_name(launch),
        "source": file,
        "options": build_options(launch),
        "global_size": step.global_size,
        "local_size": launch.group,
        "tensors": step.places,
        "scalars": list(launch.scalars.values()),
        "scalar_type": "uint32" if launch.index_type == "uint" else "uint64",
    }


def _input(folder: Path, name: str, values: np.ndarray, desc: MemoryDesc) -> str:
    """The bytes as the kernels find them."""
    data = np.zeros(desc.nbytes, np.uint8)
    if desc.packing:
        values, desc = desc.packing.transform(values), desc.packing.storage
    pack(convert(values, desc.dtype), data, desc)
    np.save(folder / f"input_{name}.npy", data)
    return str(desc)


def _output(folder: Path, name: str, pd: PrimitiveDesc, verifier: Verifier) -> str:
    """The values, each with its place and its allowed error, and what the codes of a type that NumPy lacks mean."""
    desc, expected = pd.descs[name], verifier.expected[name]
    dtype, values = DTYPES[desc.dtype], expected.astype(np.float64)
    offsets = np.broadcast_to(desc.offset(np.indices(desc.dims, sparse=True)), desc.dims)
    allowed = verifier.allowed(name, pd.algorithm == "winograd")
    arrays: dict[str, Any] = {"values": values, "offsets": offsets, "allowed": allowed}
    if dtype.bits <= 16:
        codes = np.arange(2**dtype.bits, dtype=f"u{dtype.size}")
        with np.errstate(invalid="ignore"):
            arrays["meanings"] = codes.view(dtype.numpy).astype(np.float32)
    np.savez_compressed(folder / f"expected_{name}.npz", type=np.dtype(dtype.numpy).name, bits=dtype.bits, **arrays)
    return str(desc)
