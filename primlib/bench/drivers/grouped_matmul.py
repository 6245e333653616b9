"""The driver --grouped-matmul, which also runs benchdnn's `--matmul --grouped`. A problem is SRC:WEIGHTS."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, factors, integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.drivers.products import PRODUCT_OPTIONS, spell_product
from primlib.bench.notation.options import Option, Values, natural
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options
from primlib.bench.notation.tensors import broadcast_shape, tensor
from primlib.errors import InvalidArgument
from primlib.primitives.grouped_matmul import GroupedMatmul


class Grouping(NamedTuple):
    dim: int  # of src, which the groups divide
    groups: int
    sizes: tuple[int, ...]  # if there are none, `fill` draws them


def _parse_grouping(text: str) -> Grouping | None:
    """Read DIM:COUNT[:SIZE+SIZE...[:LARGEST]]. The largest size is a hint for oneDNN, and has no effect."""
    if not text:
        return None
    match = re.fullmatch(r"([01]):([0-9]+)(?::([0-9+]+)(?::[0-9]+)?)?", text)
    if not match:
        raise InvalidArgument(f"{text!r} is not DIM:COUNT[:SIZE+SIZE...[:LARGEST]], with a DIM of 0 or 1")
    count = natural(match[2])
    sizes = tuple(map(natural, match[3].split("+"))) if match[3] else ()
    if sizes and len(sizes) != count:
        raise InvalidArgument(f"{len(sizes)} sizes are given; {count} groups need one each")
    return Grouping(int(match[1]), count, sizes)


GROUPED = Option("grouped", "", _parse_grouping)


class GroupedMatmulDriver(Driver):
    name = "grouped-matmul"
    op_class = GroupedMatmul
    example = "160x512:4x512x256"
    tensor_count = 2
    options = (*PRODUCT_OPTIONS, Option("bia_mask", "2", natural, depends_on="bia-dt"), GROUPED)
    samples = (
        typical("--dt={dt} --wtag={wtag} --bia-dt=f32 {n}x{h}:{c}x{h}x{w}"),
        small("--grouped=0:3:2+0+17 --bia-dt=f32 --attr-post-ops=sum+relu 19x20:3x20x21"),
        small("--dt=f16:s4:f16 --wtag=acb --attr-scales=wei:7:f16:8x1 {n}x18:2x18x70", n=5),
        small("--grouped=0:2:3+4 --attr-post-ops=mul:f32:0 7x9:2x9x5"),
        small("--grouped=1:3:4+0+17 --stag=ba 7x21:21x9"),
        larger("--dt=f32,bf16 --wtag=any,abc,acb {n}x150:5x150x200", n=400),
        larger("--dt=u8:s8:f32 --attr-scales=src:1+wei:5 --attr-zero-points=wei:5:s8 70x64:4x64x72"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> GroupedMatmul:
        src_dims, weights_dims = problem.tensors
        src_type, weights_type, dst_type = values["dt"]
        src = tensor(src_dims, src_type, values["stag"])
        weights = tensor(weights_dims, weights_type, values["wtag"])
        grouping = values["grouped"] or Grouping(0, weights_dims[0], ())
        rank = 3 - grouping.dim
        if (src.ndim, weights.ndim) != (2, rank):
            raise InvalidArgument(f"groups along dim {grouping.dim} need a src of rank 2 and weights of rank {rank}")
        total = src_dims[grouping.dim]
        if grouping.sizes and sum(grouping.sizes) != total:
            raise InvalidArgument(f"the groups' sizes add up to {sum(grouping.sizes)}; src {src_dims} needs {total}")
        sizes = tensor([grouping.groups], "s32", "a")
        dst_dims = GroupedMatmul(tensor(src_dims, "f32", "any"), weights, sizes).dst.dims
        op = GroupedMatmul(src, weights, sizes, dst=tensor(dst_dims, dst_type, values["dtag"]))
        if not values["bia-dt"]:
            return op
        bias_dims = broadcast_shape((grouping.groups, dst_dims[-1]), values["bia_mask"] | 1)  # each group has its own
        return replace(op, bias=tensor(bias_dims, values["bia-dt"], "any"))

    def given(self, values: Values) -> Arrays:
        grouping = values["grouped"]
        return {"sizes": np.array(grouping.sizes)} if grouping and grouping.sizes else {}

    def spell(self, op: GroupedMatmul) -> list[str]:
        options = spell_options(grouped=None if op.divides_rows else [1, op.groups])
        return [*spell_product(op.src, op.weights, op.dst, op.bias), *options, spell_dims(op.src.dims, op.weights.dims)]

    def fill(self, op: GroupedMatmul, rng: np.random.Generator) -> Arrays:
        """The groups start at random places, so that their sizes differ widely."""
        src, weights = factors(rng, op.src, op.weights, op.dst, terms=op.src.dims[1])
        total = op.src.dims[0 if op.divides_rows else 1]
        starts = np.sort(rng.integers(0, total + 1, op.groups - 1))
        arrays = {"src": src, "weights": weights, "sizes": np.diff(starts, prepend=0, append=total)}
        if op.bias:
            arrays["bias"] = integers(rng, op.bias, -8, 8)
        return arrays

    def tolerance(self, op: GroupedMatmul, name: str, expected: np.ndarray) -> Tolerance:
        """An empty range of K rightly gives a matrix of zeros."""
        return Tolerance(max_zeros=0.9 if op.divides_rows else 1.0, allow_ties=False)

    def flops(self, op: GroupedMatmul) -> int:
        return 2 * op.src.size * op.dst.dims[-1]
