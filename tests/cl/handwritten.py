"""Kernels given as text, so that the runtime's tests do not depend on what the planners choose."""

import threading
from dataclasses import replace

import numpy as np

import primlib as pl
from primlib.cl import registry
from primlib.cl.calls import KernelCall
from primlib.cl.codegen.templates import TEMPLATES
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.planning.implementation import Implementation

SIZE = 64
DESC = pl.MemoryDesc((SIZE,))
VALUES = np.arange(SIZE, dtype="f4")
TEMPLATE = "handwritten.cl.mako"

TEMPLATES.put_string(TEMPLATE, "const size_t i = get_global_id(0);\n${plan}")


def launch(body, *, group=SIZE, grid=1, desc=DESC, scratch=None, writes=("dst",)):
    """`body` sees `i`, `src`, `dst`, and `tmp` if `scratch` gives its first byte."""
    tensors = [Tensor("src", desc), Tensor("dst", desc, writes="dst" in writes)]
    if scratch is not None:
        tensors.append(Tensor("tmp", desc, writes="tmp" in writes, scratch=scratch))
    return Launch(TEMPLATE, body, tuple(tensors), (grid,), (group,), in_place=True)


def plan(*launches, desc=DESC):
    return Plan({"src": desc, "dst": desc}, tuple(launch(item) if isinstance(item, str) else item for item in launches))


def through_scratch(start):
    """A plan that doubles and reverses src, by way of the scratch from byte `start` on."""
    return plan(
        launch("tmp[i] = src[i];", scratch=start, writes=["tmp"]), launch("dst[i] = 2 * tmp[63 - i];", scratch=start)
    )


def call_of(source):
    """A kernel call with this text as its whole source."""
    return replace(KernelCall.of(launch(""), aligned=False), source=source)


def copy_op():
    return pl.EltwiseForward(DESC, DESC, algorithm="relu")


def install(monkeypatch, **implementations):
    """Make these lists of plans the only implementations of `copy_op`."""
    listed = [Implementation(name, lambda *_, plans=plans: iter(plans)) for name, plans in implementations.items()]
    monkeypatch.setitem(registry.BUILT_IN, pl.EltwiseForward, listed)


def execute(primitive, **extra):
    engine = primitive.pd.engine
    src, dst = pl.Memory.from_numpy(VALUES, engine), pl.Memory.from_numpy(np.ones(SIZE), engine)
    primitive.execute(pl.Stream(engine), src=src, dst=dst, **extra)
    return dst.to_numpy()


def finish_compiling():
    """Wait for the builds and the cache's stores that run in the background."""
    for thread in threading.enumerate():
        if thread.name == "primlib-compiler":
            thread.join()
