"""--matmul"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays, factors, integers
from primlib.bench.driver import Driver, bits, tensor, to_mask
from primlib.bench.drivers.products import PRODUCT, SEMIRING, spell_product
from primlib.bench.parse.attributes import mask_of, masked
from primlib.bench.parse.options import Option, Values, fields, natural, sizes
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options
from primlib.primitives.matmul import Matmul


class MatmulDriver(Driver):
    name, family = "matmul", Matmul
    example, tensors = "4x128x64:1x64x32", 2
    options = (
        *PRODUCT,
        Option("bia_mask", "2", natural, refines="bia-dt"),
        Option("strides", "::", fields(lambda text: sizes(text) if text else (), 3)),
        Option("runtime_dims_masks", "0:0", fields(natural, 2, shared=True)),
        Option("encoding", "::", fields(str, 3), unbuilt="sparse encodings"),
        SEMIRING,
    )

    def invalid(self, problem: Problem, values: Values) -> str:
        src, weights = values["runtime_dims_masks"]
        rows = max(0, len(problem.tensors[0]) - 2)
        if (src ^ weights) % (1 << rows) or src >> rows + 1 & 1 != weights >> rows & 1:
            return "the run-time masks of src and weights disagree"
        for mask, tag, strides in zip(_runtime_masks(values, rows + 2), ("stag", "wtag", "dtag"), values["strides"]):
            if mask and values[tag] == "any" and not strides:
                return f"run-time dims with --{tag}=any"
        return ""

    def op(self, problem: Problem, values: Values) -> Matmul:
        types, strides = values["dt"], values["strides"]
        src = tensor(problem.tensors[0], types[0], values["stag"], strides[0])
        weights = tensor(problem.tensors[1], types[1], values["wtag"], strides[1])
        dims = Matmul(tensor(src.dims, "f32", "any"), weights).dst.dims
        bias = values["bia-dt"] and tensor(masked(dims, values["bia_mask"]), values["bia-dt"], "any")
        op = Matmul(src, weights, bias, tensor(dims, types[2], values["dtag"], strides[2]), semiring=values["semiring"])
        masks = _runtime_masks(values, src.ndim)
        return op.with_runtime({name: bits(mask, src.ndim) for name, mask in zip(("src", "weights", "dst"), masks)})

    def spell(self, op: Matmul) -> list[str]:
        masks = [to_mask(op.runtime.get(name, ())) for name in ("src", "weights")]
        options = spell_product(op.src, op.weights, op.dst, op.bias, op.semiring)
        options += spell_options(bia_mask=op.bias and mask_of(op.bias), runtime_dims_masks=masks)
        return [*options, spell_dims(op.src.dims, op.weights.dims)]

    def fill(self, op: Matmul, rng: np.random.Generator) -> Arrays:
        arrays = dict(zip(("src", "weights"), factors(rng, op.src, op.weights, op.dst, op.src.dims[-1])))
        return arrays | ({"bias": integers(rng, op.bias, -8, 8)} if op.bias else {})

    def tolerance(self, op: Matmul, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(zeros=0.9, ties=False)

    def flops(self, op: Matmul) -> int:
        return 2 * op.dst.size * op.src.dims[-1]


def _runtime_masks(values: Values, rank: int) -> tuple[int, int, int]:
    """Of src, weights and dst."""
    src, weights = values["runtime_dims_masks"]
    return src, weights, src % (1 << rank - 1) | weights & 1 << rank - 1
