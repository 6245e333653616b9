"""--matmul"""

from __future__ import annotations

import numpy as np

from primlib.bench.attributes import masked
from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays, factors, integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.options import PRODUCT, Option, Values, fields, natural, sizes
from primlib.bench.problems import Problem, parse_dims
from primlib.primitives.matmul import Matmul


class MatmulDriver(Driver):
    name, family = "matmul", Matmul
    options = (
        *PRODUCT,
        Option("bia_mask", "2", natural, refines="bia-dt"),
        Option("strides", "::", fields(lambda text: sizes(text) if text else (), 3)),
        Option("runtime_dims_masks", "0:0", fields(natural, 2, shared=True), unbuilt="run-time dims"),
        Option("encoding", "::", fields(str, 3), unbuilt="sparse encodings"),
    )

    def parse(self, text: str, mb: int) -> Problem:
        return parse_dims(text, mb, 2)

    def invalid(self, problem: Problem, values: Values) -> str:
        src, weights = values["runtime_dims_masks"]
        rows = max(0, len(problem.tensors[0]) - 2)
        if (src ^ weights) % (1 << rows) or src >> rows + 1 & 1 != weights >> rows & 1:
            return "the run-time masks of src and weights disagree"
        dst = src % (2 << rows) | weights & 2 << rows
        for mask, tag, strides in zip((src, weights, dst), ("stag", "wtag", "dtag"), values["strides"]):
            if mask and values[tag] == "any" and not strides:
                return f"run-time dims with --{tag}=any"
        return ""

    def op(self, problem: Problem, values: Values) -> Matmul:
        types, strides = values["dt"], values["strides"]
        src = tensor(problem.tensors[0], types[0], values["stag"], strides[0])
        weights = tensor(problem.tensors[1], types[1], values["wtag"], strides[1])
        dims = Matmul(tensor(src.dims, "f32", "any"), weights).dst.dims
        bias = values["bia-dt"] and tensor(masked(dims, values["bia_mask"]), values["bia-dt"], "any")
        return Matmul(src, weights, bias, tensor(dims, types[2], values["dtag"], strides[2]))

    def fill(self, op: Matmul, rng: np.random.Generator) -> Arrays:
        arrays = dict(zip(("src", "weights"), factors(rng, op.src, op.weights, op.dst, op.src.dims[-1])))
        return arrays | ({"bias": integers(rng, op.bias, -8, 8)} if op.bias else {})

    def tolerance(self, op: Matmul, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(zeros=0.9, ties=False)

    def flops(self, op: Matmul) -> int:
        return 2 * op.dst.size * op.src.dims[-1]
