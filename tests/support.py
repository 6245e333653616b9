"""Running a primitive under guard, and checking it against the reference."""

import os

import numpy as np
import pytest

import primlib as pl
from primlib.dtypes import DTYPES
from primlib.runtime.hostdata import pack
from tools.gpu import toolchains

GUARD = 256  # bytes on each side of every argument


def opencl_engine(family):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRIMLIB_KERNELS", family)
        return pl.Engine("opencl" if family == "gpu" else "opencl-cpu")


def run(pd, *, misalign=0, **arrays):
    """Execute `pd` and return its outputs. Whatever `arrays` leaves out starts as NaN, as do gaps and guard zones.

    It checks that inputs, gaps and guards are untouched and that padding is zero.
    `misalign` moves every tensor by that many elements, off its alignment.
    """
    assert arrays.keys() <= pd.descs.keys() | {"workspace"}, f"{list(arrays)} are not all arguments"
    outputs = {output.name for output in pd.op.outputs} | {*pd.attr.outputs}
    wholes = {}  # each argument with its guard zones
    memories = {}
    before = {}
    for number, (name, desc) in enumerate(pd.descs.items()):
        start = GUARD + misalign * DTYPES[desc.dtype].size
        # A NaN in every float type, and another for each argument, so that copying one guard to the next shows.
        raw = np.full((start + desc.nbytes + GUARD + 1) // 2, 0xFFFE - number, np.uint16).view(np.uint8)
        wholes[name] = pl.Memory.from_numpy(raw, pd.engine)
        memories[name] = wholes[name].view(desc, start)
        if name in arrays or name not in outputs:
            memories[name].write(arrays[name])
        before[name] = start, wholes[name].to_numpy()
    stream = pl.Stream(pd.engine)
    pl.Primitive(pd).execute(stream, **memories)
    stream.wait()
    results = {name: memories[name].to_numpy() for name in outputs}
    for name, (start, expected) in before.items():
        if name in outputs:
            pack(results[name], expected[start:], pd.descs[name])
        np.testing.assert_array_equal(wholes[name].to_numpy(), expected, f"stray or missing bytes around {name}")
    return results


def small_integers(pd, seed=0, limit=4):
    """Values for every input (and dst, under a sum post-op). They sum exactly in any order."""
    rng = np.random.default_rng(seed)
    outputs = {output.name for output in pd.op.outputs} | {*pd.attr.outputs}
    if any(isinstance(post_op, pl.PostSum) for post_op in pd.attr.post_ops):
        outputs.remove("dst")
    inputs = {name: desc for name, desc in pd.descs.items() if name not in outputs}
    values = {}
    for name, desc in inputs.items():
        values[name] = rng.integers(max(DTYPES[desc.dtype].lowest, -limit), limit + 1, desc.dims)
    for name, desc in inputs.items():
        if name == "variance":
            values[name] = abs(values[name])
        elif name.endswith("_scales"):
            values[name] = 2.0 ** rng.integers(-2, 2, desc.dims)
    return values


def check(pd, *, seed=0, rtol=0.0, atol=0.0, misalign=0, **arrays):
    """Compare every element of every output with the reference. Inputs that are not given are small integers."""
    arrays = small_integers(pd, seed) | arrays
    got = run(pd, misalign=misalign, **arrays)
    op = pd.op.with_any(*(name for name, desc in pd.op.descs.items() if desc.packing))
    want = run(pl.PrimitiveDesc(pl.Engine("cpu"), op, pd.attr), **arrays)
    for name in want:
        np.testing.assert_allclose(
            got[name].astype("f8"), want[name].astype("f8"), rtol, atol, err_msg=f"{name} of {pd}"
        )
    return got


def require_toolchain(name):
    """Skip a test whose toolchain `tools/toolchains` has not installed. In CI the test fails instead."""
    if not toolchains.is_installed(name):
        give_up = pytest.fail if os.environ.get("PRIMLIB_REQUIRE_TOOLCHAINS") else pytest.skip
        give_up(f"{name} is not installed; run: tools/toolchains install {name}")
