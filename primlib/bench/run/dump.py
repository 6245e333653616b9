"""The option --dump, which writes all that someone without primlib needs to build, run and check a case's kernels."""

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
from primlib.bench.parse.case import Case
from primlib.bench.run.guard import in_place_pairs
from primlib.bench.run.verify import Verifier
from primlib.bench.text import printable
from primlib.cl.calls import KernelCall, kernel_calls
from primlib.cl.driver import standalone
from primlib.cl.profiles import profiles_json
from primlib.dtypes import DTYPES, convert
from primlib.errors import DeviceError
from primlib.layout import MemoryDesc
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.hostdata import pack


def before_build(root: Path, case: Case, pd: PrimitiveDesc, verifier: Verifier) -> Path:
    """Write the case into a new folder under `root`. Nothing is built or launched, so the folder survives a crash."""
    folder = _new_folder(root, case.index)
    backend = pd.engine.backend
    (folder / "command.txt").write_text(printable(case.command) + "\n", encoding="utf-8")
    versions = {"primlib": __version__, "python": platform.python_version(), "system": platform.platform()}
    versions |= {name: metadata.version(name) for name in ("numpy", "pyopencl", "mako")}
    _save_json(folder / "versions.json", versions)
    report = dispatch(pd.engine, pd.op, pd.attr, impl=pd.impl_name if pd.is_forced else None)
    (folder / "dispatch.txt").write_text(f"{report}\n", encoding="utf-8")
    _save_json(folder / "device.json", profiles_json([backend]))
    calls = kernel_calls(pd.chosen_plan, backend.device)
    kernels = [_save_kernel(folder, number, call) for number, call in enumerate(calls)]
    for name, values in verifier.inputs.items():
        _save_input(folder / f"input_{name}.npy", values, pd.descs[name])
    for name, values in verifier.expected.items():
        allowed = verifier.allowed(name, is_winograd=pd.algorithm == "winograd")
        _save_expected(folder / f"expected_{name}.npz", values, allowed, pd.descs[name])
    launches = {
        "version": standalone.VERSION,
        "device": backend.device.name,
        "impl": pd.impl_name,
        "plan": str(pd.plan),
        "kernels": kernels,
        "bytes": {name: desc.nbytes for name, desc in pd.descs.items()} | {"scratchpad": pd.scratchpad_size},
        "inputs": {name: str(_storage(pd.descs[name])) for name in verifier.inputs},
        "in_place": in_place_pairs(pd, case.inplace),
        "outputs": {name: str(pd.descs[name]) for name in verifier.expected},
    }
    _save_json(folder / "launches.json", launches)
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
    """Make the folder `caseN`, or `caseN-2` and so on if that exists. Another process may be dumping there too."""
    root.mkdir(parents=True, exist_ok=True)
    folder = root / f"case{index}"
    suffixes = itertools.count(2)
    while True:
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
        folder = root / f"case{index}-{next(suffixes)}"


def _save_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def _save_kernel(folder: Path, number: int, call: KernelCall) -> dict[str, Any]:
    """Save one kernel's source, and return its entry in launches.json."""
    file = f"{number}_{call.name}.cl"
    (folder / file).write_text(call.source, encoding="utf-8")
    return call.to_json(file)


def _storage(desc: MemoryDesc) -> MemoryDesc:
    return desc.packing.storage if desc.packing else desc


def _save_input(path: Path, values: np.ndarray, desc: MemoryDesc) -> None:
    """Save an input's bytes as the kernels find them."""
    data = np.zeros(desc.nbytes, np.uint8)
    if desc.packing:
        values = desc.packing.transform(values)
    pack(convert(values, _storage(desc).dtype), data, _storage(desc))
    np.save(path, data)


def _save_expected(path: Path, values: np.ndarray, allowed: np.ndarray, desc: MemoryDesc) -> None:
    """Save an output's values, each with its offset and its allowed error.

    NumPy alone lacks most types of up to 16 bits, so for those the file also holds the meaning of every bit pattern.
    """
    dtype = DTYPES[desc.dtype]
    offsets = np.broadcast_to(desc.offset(np.indices(desc.dims, sparse=True)), desc.dims)
    exact = values if desc.dtype == "s64" else values.astype(np.float64)
    arrays: dict[str, Any] = {"values": exact, "offsets": offsets, "allowed": allowed}
    if dtype.bits <= 16:
        patterns = np.arange(2**dtype.bits, dtype=f"u{dtype.size}")
        with np.errstate(invalid="ignore"):
            arrays["meanings"] = patterns.view(dtype.numpy).astype(np.float32)
    np.savez_compressed(path, type=np.dtype(dtype.numpy).name, bits=dtype.bits, **arrays)
