"""Builds, runs and checks the kernels in this folder, which `primlib bench --dump` wrote. It needs pyopencl and NumPy.

    python replay.py [DEVICE]

DEVICE is a part of a device's name. The default is the device of the dump, or else the first. The sources (*.cl) and
launches.json may be edited. The exit status is 1 if an element is wrong or a kernel writes outside a buffer.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

VERSION = 1  # of launches.json
GUARD = 4096  # bytes on each side of every buffer
UNSET = 0xFF  # a NaN in every float type


def main(folder: Path, wanted: str = "") -> int:
    dump = json.loads((folder / "launches.json").read_text(encoding="utf-8"))
    device = find_device(wanted, dump["device"])
    print(f"{dump['impl']} on {device.name}", flush=True)
    queue = cl.CommandQueue(cl.Context([device]), properties=cl.command_queue_properties.PROFILING_ENABLE)

    hosts = {name: np.full(size + 2 * GUARD, UNSET, np.uint8) for name, size in dump["bytes"].items()}
    for name in dump["inputs"]:
        hosts[name][GUARD:-GUARD] = np.load(folder / f"input_{name}.npy")
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffers = {name: cl.Buffer(queue.context, flags, hostbuf=host) for name, host in hosts.items()}
    buffers |= {output: buffers[name] for output, name in dump["in_place"].items()}
    for kernel in dump["kernels"]:
        launch(queue, folder, kernel, buffers)

    faults = []
    for name, host in hosts.items():
        cl.enqueue_copy(queue, host, buffers[name])
        if (host[:GUARD] != UNSET).any() or (host[-GUARD:] != UNSET).any():
            faults.append(f"{name}: bytes outside the buffer were written")
        if name in dump["outputs"]:
            faults += check(name, host[GUARD:-GUARD], np.load(folder / f"expected_{name}.npz"))
    print(*faults, "FAILED" if faults else "PASSED", sep="\n")
    return int(bool(faults))


def find_device(wanted: str, dumped: str) -> Any:
    devices = []
    for platform in cl.get_platforms():
        devices += platform.get_devices()
    named = [device for device in devices if (wanted or dumped) in device.name]
    if wanted and not named:
        sys.exit(f"no device's name has {wanted!r}; there are {', '.join(device.name for device in devices)}")
    return named[0] if named else devices[0]


def launch(queue: Any, folder: Path, kernel: dict[str, Any], buffers: dict[str, Any]) -> None:
    """Build and run one entry of "kernels". Each tensor is passed as a buffer and a byte offset."""
    print(f"building {kernel['source']}", flush=True)
    source = (folder / kernel["source"]).read_text(encoding="utf-8")
    built = cl.Kernel(cl.Program(queue.context, source).build(kernel["options"]), kernel["name"])
    arguments = []
    for name, start in kernel["tensors"]:
        arguments += [buffers[name], np.uint64(GUARD + start)]
    arguments += list(np.array(kernel["scalars"], kernel["scalar_type"]))
    print(f"launching {kernel['name']}", flush=True)
    event = built(queue, kernel["global_size"], kernel["local_size"], *arguments)
    event.wait()
    print(f"  {(event.profile.end - event.profile.start) * 1e-6:.4f} ms")


def check(name: str, data: np.ndarray, expected: Any) -> list[str]:
    """Lines that describe the wrong elements of an output; none if it is right."""
    got = decode(data, expected)
    values = expected["values"]
    with np.errstate(invalid="ignore"):
        right = (got == values) | (abs(got - values) <= expected["allowed"]) | (np.isnan(got) & np.isnan(values))
    wrong = [tuple(place) for place in np.argwhere(~right).tolist()]
    if not wrong:
        return []
    lines = [f"{name}{list(place)} is {got[place]:.9g}; expected {values[place]:.9g}" for place in wrong[:5]]
    return [f"{name}: {len(wrong)} of {values.size} elements are wrong", *lines]


def decode(data: np.ndarray, expected: Any) -> np.ndarray:
    """An output's values in logical dims. NumPy lacks some narrow types, so those come with a table of meanings."""
    bits = int(expected["bits"])
    if bits > 16:
        return data.view(str(expected["type"]))[expected["offsets"]]
    codes = np.stack([data & 15, data >> 4], 1).ravel() if bits == 4 else data.view(f"u{bits // 8}")
    return expected["meanings"][codes[expected["offsets"]]]


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent, *sys.argv[1:2]))
