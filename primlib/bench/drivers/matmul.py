"""The driver --matmul. A problem is SRC:WEIGHTS."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, factors, integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.drivers.grouped_matmul import GROUPED, GroupedMatmulDriver
from primlib.bench.drivers.products import PRODUCT_OPTIONS, SEMIRING, spell_product
from primlib.bench.drivers.sparse_matmul import SparseMatmulDriver, parse_encodings
from primlib.bench.notation.options import Option, Values, fields, natural, strides
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options
from primlib.bench.notation.tensors import broadcast_mask, broadcast_shape, dims_in_mask, mask_of_dims, tensor
from primlib.errors import Unimplemented
from primlib.op import Op
from primlib.primitives.grouped_matmul import GroupedMatmul
from primlib.primitives.matmul import Matmul
from primlib.primitives.sparse_matmul import SparseMatmul
from primlib.sparse_packing import is_packed_sparse, packed_sparse


class MatmulDriver(Driver):
    name = "matmul"
    op_class = Matmul
    example = "4x128x64:1x64x32"
    tensor_count = 2
    options = (
        *PRODUCT_OPTIONS,
        Option("bia_mask", "2", natural, depends_on="bia-dt"),
        strides(3),
        Option("runtime_dims_masks", "0:0", fields(natural, 2, shared=True)),  # for src and weights
        Option("encoding", "::", parse_encodings),
        GROUPED,
        SEMIRING,
    )
    samples = (
        typical("--dt={dt} --stag=abx --wtag={wtag} --bia-dt=f32 --bia_mask=8 {n}x{c}x{h}x{w}:{n}x1x{w}x{oc}"),
        # Floats.
        small("--bia-dt=f32 --attr-post-ops=sum+relu 35x20:20x12 --stag=acb --wtag=acb 2x5x37:1x37x7"),
        small("3x600:600x4 --dt=bf16 --stag=ba --wtag=ba 8x37:37x5"),
        small("--skip-impl=tiled_gpu --dt=bf16 9x40:40x16"),
        small("--skip-impl=tiled_gpu --stag=ba --wtag=ba --attr-fpmath=tf32 8x20:20x12"),
        larger("--dt=f32,f16 --stag=ab,ba --wtag=ab,ba --bia-dt=f32 --attr-post-ops=sum+relu 296x200:200x280"),
        larger("--dt=f32,bf16 --attr-post-ops=add:f32:per_oc 3x131x1003:1x1003x67 2x70x64:2x64x72"),
        larger("--attr-fpmath=tf32 --stag=ab,ba --wtag=ab,ba 296x200:200x280"),
        larger("--semiring=min_plus 70x67:67x72"),
        # Integers.
        larger("--dt=u8:s8:s8,s8:s8:s32 --attr-zero-points=,src:common:2 70x200:200x72 9x4099:4099x12"),
        larger("--dt=u8:s8:f32,s8:u8:s32 --stag=ab,ba --wtag=ab,ba 296x208:208x288"),
        larger("--dt=f16:s4:f16 --attr-fpmath=strict,f16 --attr-scales=wei:per_ocic:f16:16x1 70x64:64x72"),
        small("--dt=u8:s8:s32 --attr-zero-points=src:common:2 5x40:40x9"),
        # Floats of 4 bits, with a scale for each block.
        small("--dt=f4_e2m1:f4_e2m1:f32 --attr-scales=src:per_tensor:e8m0:1x32+wei:per_tensor:f8_e4m3:16x1 5x64:64x10"),
        larger("--dt=bf16:f4_e2m1:bf16 --attr-fpmath=bf16 --attr-scales=wei:per_tensor:e8m0:32x1 70x64:64x72"),
        # Stages before and after the product.
        small("--dt=f8_e4m3:f8_e4m3:f4_e2m1 --attr-scales=dst:mx:e8m0:1x32 --attr-post-ops=sum 3x20:20x40"),
        small("--dt=u8:s8:s32 --encoding=:packed+0.5: {n}x20:20x17", n=3),
        small("--dt=u8:u4:f32 --attr-zero-points=wei:3:u4:8x1 --attr-precomputed-reductions=src:3:s32:1x8 3x16:16x5"),
        # Few rows, prologues and dynamic scales.
        small(
            "--dt=f32:s4:f32 --attr-scales=wei:per_ocic:f16:16x1+src:dynamic_fp:f32:1x16"
            " --attr-prologue=rms 3x48:48x{n}",
            n=21,
        ),
        small(
            "--dt=f32:f16:f32 --attr-prologue=gate 1x40:40x{n} --dt=f32 --wtag=ab --attr-prologue=layer {n}x21:21x5",
            n=18,
        ),
        larger(
            "--dt=f32:u4:f32,f16:s8:f16 --attr-scales=wei:per_ocic:f16:32x1,wei:per_oc+src:dynamic_fp:f32:1x32"
            " --attr-zero-points=wei:per_ocic:u4:32x1 1x576:576x200"
        ),
        small("--dt=f32:f4_e2m1:f32 --attr-scales=wei:per_ocic:e8m0:32x1+src:dynamic_fp:f32:1x32 1x64:64x21"),
        # Each of M, N and K can grow.
        larger("--dt=f16 {n}x24:24x20 --dt=u8:s8:s8 8x24:24x{n} --dt=f32 --wtag=ba 2x{n}:{n}x17", n=37),
        # Run-time dims.
        small("--stag=abc --wtag=abc,acb --dtag=abc --runtime_dims_masks=7:7 {n}x7x19:{n}x19x21"),
        larger("--dt=f32,f16 --stag=abc --wtag=abc,acb --dtag=abc --runtime_dims_masks=7:7 2x70x19:2x19x136"),
    )

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        rank = max(2, len(problem.tensors[0]))
        varying = _runtime_dims(values, rank)
        shared_dims = [(dim, dim) for dim in range(rank - 2)] + [(rank - 1, rank - 2)]  # the batch dims, and K
        for src_dim, weights_dim in shared_dims:
            if (src_dim in varying["src"]) != (weights_dim in varying["weights"]):
                return "the run-time masks of src and weights disagree"
        for dims, option, given_strides in zip(varying.values(), ("stag", "wtag", "dtag"), values["strides"]):
            if dims and values[option] == "any" and not given_strides:
                return f"run-time dims with --{option}=any"
        return ""

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        of_src, of_weights, of_dst = values["encoding"]
        is_packed = of_weights and of_weights.name == "packed"
        if values["grouped"] or of_src or of_dst or (of_weights and not is_packed):
            return _irregular_op(problem, values)
        src_type, weights_type, dst_type = values["dt"]
        src_strides, weights_strides, dst_strides = values["strides"]
        src = tensor(problem.tensors[0], src_type, values["stag"], src_strides)
        weights = tensor(problem.tensors[1], weights_type, values["wtag"], weights_strides)
        dst_dims = Matmul(tensor(src.dims, "f32", "any"), weights).dst.dims
        if is_packed:
            weights = packed_sparse(weights, of_weights.entries(weights))
        bias = None
        if values["bia-dt"]:
            bias = tensor(broadcast_shape(dst_dims, values["bia_mask"]), values["bia-dt"], "any")
        dst = tensor(dst_dims, dst_type, values["dtag"], dst_strides)
        op = Matmul(src, weights, bias, dst, semiring=values["semiring"])
        return op.with_varying(_runtime_dims(values, src.ndim))

    def given(self, values: Values) -> Arrays:
        return GroupedMatmulDriver().given(values)

    def spell(self, op: Matmul) -> list[str]:
        options = spell_options(
            bia_mask=broadcast_mask(op.bias) if op.bias else None,
            runtime_dims_masks=[mask_of_dims(op.descs[name].varying) for name in ("src", "weights")],
        )
        weights = op.weights
        if is_packed_sparse(weights):
            options.append(f"--encoding=:packed+{1 - weights.packing.entries / max(1, weights.size)!r}:")
            weights = weights.with_layout("any")
        tensors = spell_product(op.src, weights, op.dst, op.bias, op.semiring)
        return [*tensors, *options, spell_dims(op.src.dims, op.weights.dims)]

    def fill(self, op: Matmul, rng: np.random.Generator) -> Arrays:
        src, weights = factors(rng, op.src, op.weights, op.dst, terms=op.src.dims[-1])
        arrays = {"src": src, "weights": weights}
        if op.bias:
            arrays["bias"] = integers(rng, op.bias, -8, 8)
        return arrays

    def tolerance(self, op: Matmul, name: str, expected: np.ndarray) -> Tolerance:
        has_empty_columns = is_packed_sparse(op.weights) and op.weights.packing.entries < op.dst.dims[-1]
        return Tolerance(max_zeros=1.0 if has_empty_columns else 0.9, allow_ties=False)

    def flops(self, op: Matmul | GroupedMatmul | SparseMatmul) -> int:
        if isinstance(op, GroupedMatmul):
            return GroupedMatmulDriver().flops(op)
        if isinstance(op, SparseMatmul):
            return SparseMatmulDriver().flops(op)
        return 2 * op.dst.size * op.src.dims[-1]


def _irregular_op(problem: ParsedProblem, values: Values) -> Op:
    """Build the op of --grouped or --encoding, each of which has a driver of its own."""
    is_sparse = any(values["encoding"])
    is_plain = values["semiring"] == SEMIRING.default and not any((*values["strides"], *values["runtime_dims_masks"]))
    if not is_plain or (is_sparse and values["grouped"]):
        raise Unimplemented("--grouped and --encoding take neither each other, nor strides, run-time dims or semirings")
    if is_sparse:
        return SparseMatmulDriver().op(problem, values)
    return GroupedMatmulDriver().op(problem, values)


def _runtime_dims(values: Values, rank: int) -> dict[str, list[int]]:
    """List each argument's run-time dims. dst takes its last dim from the weights, and the others from src."""
    src, weights = (dims_in_mask(mask, rank) for mask in values["runtime_dims_masks"])
    last = rank - 1
    dst = [dim for dim in src if dim != last] + [dim for dim in weights if dim == last]
    return {"src": src, "weights": weights, "dst": dst}
