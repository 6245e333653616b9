"""CPU devices of any width. PoCL runs any width, whatever its own."""

import copy
import dataclasses

from hypothesis import strategies as st

import primlib as pl
from primlib import MemoryDesc as Desc
from primlib.cl.device import Device

CONV, MATMUL = "cl:conv:direct_cpu", "cl:matmul:panel_cpu"
REGISTERS = {4: 32, 8: 16, 16: 32}
RESIDUAL = pl.Attr([pl.PostSum(), pl.PostEltwise("relu")])
widths = st.sampled_from([8, 16, 4])


def cpu(lanes, registers, units=2):
    return Device("cpu", "unknown", True, "cpu", units, 4096, 2**19, 2**31, 2**25, lanes, registers)


def with_lanes(engine, lanes, compute_units=3):
    backend = copy.copy(engine.backend)
    backend.device = dataclasses.replace(
        backend.device, lanes=lanes, vector_registers=REGISTERS[lanes], compute_units=compute_units
    )
    return pl.Engine.from_backend(backend)


def planned(engine, op, attr=None, lanes=8):
    return pl.PrimitiveDesc(with_lanes(engine, lanes), op, attr, impl=MATMUL if isinstance(op, pl.Matmul) else CONV)


def templates(pd):
    return [launch.template.rpartition("/")[2].removesuffix(".cl.mako") for launch in pd.chosen_plan.launches]


def gemm_of(pd):
    return pd.chosen_plan.launches[templates(pd).index("gemm")].plan


def matmul(m, k, n, src=None, weights=None, dst=None, batch=()):
    dims = (*batch, m, k), (*batch, k, n), (*batch, m, n)
    src, weights, dst = (Desc(size, layout=layout) for size, layout in zip(dims, (src, weights, dst)))
    return pl.Matmul(src, weights, Desc((*[1] * len(batch), 1, n)), dst)


def conv(src, weights, layout="any", **options):
    return pl.ConvForward(Desc(src, layout=layout), Desc(weights, layout=layout), algorithm="direct", **options)
