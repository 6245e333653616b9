"""The problem behind a seed."""

from __future__ import annotations

import hashlib
import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import primlib as pl
from primlib.bench.reproduce import arguments
from primlib.cl.profiles import PROFILES
from primlib.op import Op
from tools.fuzzing import others, products
from tools.fuzzing.attributes import attributes, is_winograd
from tools.fuzzing.draws import BLOCK, Draw, is_float

SHARES: list[tuple[int, list[Callable[[Draw], Op]]]] = [
    (20, [products.conv]),
    (8, [products.depthwise]),
    (22, [products.matmul]),
    (8, [products.winograd]),
    (6, [products.deconv, products.inner_product]),
    (20, [others.reorder]),
    (14, [others.pool]),
    (8, [others.lrn]),
    (6, [products.attention]),
    (8, [others.eltwise]),
    (6, [others.reduction, others.softmax, others.batch_norm, others.layer_norm, others.group_norm]),
    (4, [others.binary, others.prelu, others.resampling, others.gather, others.concat]),
    (3, [others.sum_, others.map_, others.pad, others.shuffle, others.random]),
]
_FAMILIES = [family for share, families in SHARES for family in families for _ in range(share)]

_SPECIALS = (math.nan, 0, 0, 0, math.inf, 0, 0, 0, -math.inf, 0, 0)

# Their tiles depend on a fixed batch, so most of their kins have a run-time one, as `functional` makes it.
_TILED = products.conv, products.depthwise, products.winograd, products.deconv, products.inner_product

# Plans depend on the device, and any device can run the plans of these. "own" is the one at hand.
_GPU_FACTS = ("vendor", "compute_units", "max_group", "local_memory", "cache")
DEVICES: dict[str, dict[str, dict[str, Any]]] = {
    "cpu": {
        "own": {},
        "avx512": {"lanes": 16, "vector_registers": 32, "compute_units": 12},
        "neon": {"lanes": 4, "vector_registers": 32, "compute_units": 5, "cache": 2**16},
    },
    "gpu": {"own": {}} | {name: {fact: getattr(gpu, fact) for fact in _GPU_FACTS} for name, gpu in PROFILES.items()},
}


@dataclass(frozen=True)
class Problem:
    op: Op
    attr: pl.Attr
    devices: dict[str, str]  # what each kernel family plans for
    plan: int  # which of an implementation's plans runs; 0 is dispatch's, and the others are fallbacks or tuned
    generic: str  # the family that the generic implementation runs with
    inplace: bool  # where the layouts allow it
    misalign: int  # elements by which every tensor is off its alignment
    special: float  # a NaN or an infinity to put among the data, or else 0

    @classmethod
    def of(cls, seed: int) -> Problem:
        draw, family, op = _drawn(seed)
        if not draw.is_loner and not op.runtime and draw.chance(0.7 if family in _TILED else 0.1):
            op = _with_changing_batch(op, _drawn(seed + (1 if seed % BLOCK == 1 else -1))[2])
        devices = {name: draw.pick(["own", *known]) for name, known in DEVICES.items()}
        plan, misalign = draw.integer(1, 30) * draw.chance(0.4), draw.pick([0, 0, 0, 0, 0, 0, 1, 3])
        generic = draw.pick(DEVICES)
        special = _SPECIALS[seed % len(_SPECIALS)]
        return cls(op, attributes(draw, op), devices, plan, generic, seed % 5 < 2, misalign, special)

    @property
    def digest(self) -> str:
        """Equal for two seeds with the same op and attributes."""
        runtime = {name: sorted(dims) for name, dims in self.op.runtime.items()}
        return hashlib.sha256(f"{self.op} {self.attr} {runtime}".encode()).hexdigest()[:16]

    @property
    def spoiled(self) -> str | None:
        """The input that gets the special value, unless the manual leaves open how far that spreads."""
        op = self.op
        if not self.special or is_winograd(op) or isinstance(op, pl.DeconvBackwardWeights):
            return None
        outputs = [output.name for output in op.outputs]
        name = next((name for name in ("src", "src_0", "query", "diff_dst") if name in op.descs.keys() - outputs), None)
        desc = op.descs.get(name or "")
        return name if desc and desc.size and is_float(desc) and not desc.overlaps_itself else None

    def bench_command(self, impl: str) -> str:
        """It runs dispatch's plan for the device at hand, on aligned tensors of finite values."""
        impl = "winograd" if is_winograd(self.op) and ":reorder:" in impl else impl  # it packs their weights
        try:
            return shlex.join(["primlib", "bench", *arguments(self.op, self.attr, impl)])
        except pl.Error:
            return f"{self.op} {self.attr}"


def _drawn(seed: int) -> tuple[Draw, Callable[[Draw], Op], Op]:
    draw = Draw(seed)
    family = draw.pick(_FAMILIES)
    return draw, family, family(draw)


def _with_changing_batch(op: Op, sibling: Op) -> Op:
    pairs = {name: enumerate(zip(desc.dims, sibling.descs[name].dims)) for name, desc in op.descs.items()}
    return op.with_runtime({name: [dim for dim, (a, b) in own if a != b] for name, own in pairs.items()})
