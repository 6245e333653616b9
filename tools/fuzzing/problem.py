"""Turning a seed into a problem, and into the conditions that it runs under."""

from __future__ import annotations

import hashlib
import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import primlib as pl
from primlib.bench.drivers import DRIVERS
from primlib.bench.notation.overrides import varying_dims
from primlib.bench.reproduce import arguments
from primlib.cl.profiles import PROFILES
from primlib.op import Op
from tools.fuzzing import irregular, memory_bound, narrow, products, recurrent, uncommon
from tools.fuzzing.attributes import attributes, is_winograd
from tools.fuzzing.draws import BLOCK_SEEDS, Draw, is_float
from tools.fuzzing.samples import from_samples

Generator = Callable[[Draw], Op]

# Each generator with its share of the seeds, and the bench driver whose ops it makes.
GENERATORS: list[tuple[int, str, Generator]] = [
    (20, "conv", products.conv),
    (8, "conv", products.depthwise),
    (22, "matmul", products.matmul),
    (5, "matmul", products.few_rows),
    (8, "conv", products.winograd),
    (6, "deconv", products.deconv),
    (6, "ip", products.inner_product),
    (20, "reorder", memory_bound.reorder),
    (14, "pool", memory_bound.pool),
    (8, "lrn", memory_bound.lrn),
    (9, "attention", products.attention),
    (6, "rnn", recurrent.rnn),
    (8, "eltwise", memory_bound.eltwise),
    (6, "reduction", memory_bound.reduction),
    (6, "softmax", memory_bound.softmax),
    (6, "bnorm", memory_bound.batch_norm),
    (6, "lnorm", memory_bound.layer_norm),
    (6, "gnorm", memory_bound.group_norm),
    (4, "binary", memory_bound.binary),
    (4, "prelu", memory_bound.prelu),
    (4, "resampling", memory_bound.resampling),
    (4, "gather", memory_bound.gather),
    (4, "concat", memory_bound.concat),
    (3, "sum", memory_bound.sum_),
    (3, "map", memory_bound.map_),
    (3, "pad", memory_bound.pad),
    (3, "shuffle", memory_bound.shuffle),
    (3, "random", memory_bound.random),
    (4, "sparse-matmul", irregular.sparse_matmul),
    (4, "grouped-matmul", irregular.grouped_matmul),
    (3, "reorder", narrow.reorder),
    (3, "matmul", narrow.fp4_matmul),
    (2, "matmul", narrow.int8_matmul),
    (2, "conv", uncommon.large_strides),
    (2, "conv", uncommon.large_depthwise),
    (2, "conv", uncommon.narrow_groups),
    (2, "conv", uncommon.paired_terms),
    (2, "reduction", uncommon.reduction_into_s64),
    (2, "binary", uncommon.binary_of_two_layouts),
    (2, "concat", uncommon.concat_inside_blocks),
    (2, "gnorm", uncommon.groups_across_blocks),
]
# A driver that is not in that list is fuzzed around its samples.
_LISTED = {name for _, name, _ in GENERATORS}
GENERATORS += [(4, name, partial(from_samples, driver)) for name, driver in DRIVERS.items() if name not in _LISTED]
_WEIGHTED_GENERATORS = [generator for share, _, generator in GENERATORS for _ in range(share)]

_SPECIALS = (math.nan, 0, 0, 0, math.inf, 0, 0, 0, -math.inf, 0, 0)  # consecutive seeds take these in turn

# The tiles of these depend on a fixed batch. So most of their series mark it as varying, as `functional` would.
_TILED = products.conv, products.depthwise, products.winograd, products.deconv, products.inner_product

# The devices to plan for, each as the facts in which it differs from the one at hand. That one can run their plans.
_GPU_FACTS = ("vendor", "compute_units", "max_group", "local_memory", "cache")
DEVICES: dict[str, dict[str, dict[str, Any]]] = {
    "cpu": {
        "own": {},
        "avx512": {"lanes": 16, "vector_registers": 32, "compute_units": 12},
        "neon": {"lanes": 4, "vector_registers": 32, "compute_units": 5, "cache": 2**16},
    },
    "gpu": {"own": {}},
}
for _name, _gpu in PROFILES.items():
    DEVICES["gpu"][_name] = {fact: getattr(_gpu, fact) for fact in _GPU_FACTS}


@dataclass(frozen=True)
class FuzzProblem:
    seed: int
    op: Op
    attr: pl.Attr
    devices: dict[str, str]  # for each kernel family, the entry of DEVICES to plan for
    plan: int  # which of an implementation's plans runs; 0 is dispatch's, and the others are fallbacks or tuned
    generic_family: str  # the kernel family that the generic implementation runs with
    inplace: bool  # whether to run in place where the layouts allow it
    misalign: int  # every tensor is this many elements off its alignment
    special: float  # a NaN or an infinity to put among the data, or else 0

    @classmethod
    def of(cls, seed: int) -> FuzzProblem:
        draw, generator, op = _draw_op(seed)
        may_vary = not draw.is_standalone and not op.has_varying_dims
        if may_vary and draw.chance(0.7 if generator in _TILED else 0.1):
            is_first_of_series = seed % BLOCK_SEEDS == 1
            _, _, neighbour = _draw_op(seed + 1 if is_first_of_series else seed - 1)
            op = _vary_where_different(op, neighbour)
        devices = {family: draw.pick(["own", *known]) for family, known in DEVICES.items()}
        other_plan = draw.integer(1, 30)
        plan = other_plan if draw.chance(0.4) else 0
        misalign = draw.pick([0, 0, 0, 0, 0, 0, 1, 3])
        generic_family = draw.pick(DEVICES)
        inplace = seed % 5 < 2
        special = _SPECIALS[seed % len(_SPECIALS)]
        attr = attributes(draw, op)
        if draw.is_standalone and not op.has_varying_dims and draw.chance(0.3):
            op = _vary_one_size(draw, op)
        return cls(seed, op, attr, devices, plan, generic_family, inplace, misalign, special)

    @property
    def digest(self) -> str:
        """A short hash that is equal for two seeds with the same op and attributes."""
        return hashlib.sha256(f"{self.op} {self.attr} {varying_dims(self.op)}".encode()).hexdigest()[:16]

    @property
    def special_input(self) -> str | None:
        """The input that gets the special value. None does where the manual leaves open how far that spreads."""
        op = self.op
        if not self.special or is_winograd(op) or isinstance(op, pl.DeconvBackwardWeights):
            return None
        if isinstance(op, pl.AttentionBackward) and op.causal:
            return None
        inputs = op.descs.keys() - {output.name for output in op.outputs}
        for name in ("src", "src_0", "query", "diff_dst"):
            if name in inputs:
                desc = op.descs[name]
                return (
                    name if desc.size and is_float(desc) and desc.dtype != "e8m0" and not desc.overlaps_itself else None
                )
        return None

    def bench_command(self, impl: str) -> str:
        """Return a command that runs dispatch's plan for the device at hand, on aligned tensors of finite values."""
        if is_winograd(self.op) and ":reorder:" in impl:  # that reorder packed a Winograd kernel's weights
            impl = "winograd"
        try:
            return shlex.join(["primlib", "bench", *arguments(self.op, self.attr, impl)])
        except pl.Error:
            return f"{self.op} {self.attr}"


def _draw_op(seed: int) -> tuple[Draw, Generator, Op]:
    draw = Draw(seed)
    generator = draw.pick(_WEIGHTED_GENERATORS)
    return draw, generator, generator(draw)


def _vary_one_size(draw: Draw, op: Op) -> Op:
    """Pick one of the op's sizes, and mark every dim of that size as varying, as a named dim would."""
    dense = {name: desc for name, desc in op.descs.items() if not desc.packing}
    size = draw.pick(size for desc in dense.values() for size in desc.dims)
    varying = {name: [dim for dim, other in enumerate(desc.dims) if other == size] for name, desc in dense.items()}
    return op.with_varying(varying)


def _vary_where_different(op: Op, neighbour: Op) -> Op:
    """Mark as varying the dims in which the op differs from its neighbour in the series: those that hold the batch."""
    varying = {}
    for name, desc in op.descs.items():
        other_dims = neighbour.descs[name].dims
        varying[name] = [dim for dim, size in enumerate(desc.dims) if size != other_dims[dim]]
    return op.with_varying(varying)
