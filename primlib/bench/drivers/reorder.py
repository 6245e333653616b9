"""The driver --reorder. A problem is the dims that src and dst share."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.attributes import has_sum_post_op
from primlib.bench.notation.options import DDT, SDT, STAG, Option, Values, choice, fields, links, natural, strides, tag
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import broadcast_mask, broadcast_shape, dims_in_mask, mask_of_dims, tensor
from primlib.dtypes import DTYPES
from primlib.op import Op
from primlib.primitives.compensated_reorder import CompensatedReorder
from primlib.primitives.reorder import Reorder

# The argument that each value of --oflag adds.
_COMPENSATIONS = {"s8s8_comp": "s8s8_compensation", "zp_comp": "zero_point_compensation"}


def _parse_flags(text: str) -> tuple[tuple[str, int], ...]:
    """Read a chain of FLAG:MASK. The mask has the dims that the compensation keeps."""
    pairs = map(fields(str, 2), links(text))
    return tuple((choice(_COMPENSATIONS)(flag), natural(mask)) for flag, mask in pairs)


class ReorderDriver(Driver):
    name = "reorder"
    op_class = (Reorder, CompensatedReorder)
    example = "8x64x56x56"
    options = (
        SDT,
        DDT,
        STAG,
        Option("dtag", "abx", tag),
        strides(2),
        Option("oflag", "", _parse_flags),
        Option("runtime-dim-mask", "0", natural),
    )
    samples = (
        typical("--sdt={dt} --ddt={dt} --stag={tag} --dtag=aBcd3b {n}x{c}x{h}x{w}", "to blocks of 3 channels"),
        typical("--sdt={dt} --ddt={dt} --stag={tag} --dtag=abx {n}x{c}x{h}x{w}", "to NCHW"),
        typical("--sdt={dt} --ddt=s8 --stag={tag} --dtag=abx --oflag=s8s8_comp:1+zp_comp:1 {n}x{c}x{h}x{w}"),
        small("--ddt=f32,bf16 --dtag=abx,axb,aBx8b 2x35x37 1x36x40"),
        larger("--ddt=f32,bf16 --dtag=abx,axb,aBx16b 3x72x9x8 2x19x7x5"),
        # Types of 4 and 8 bits.
        small("--sdt=f32,s4 --ddt=u4 --dtag=ba --attr-scales=src:per_dim_1 3x6"),
        larger("--sdt=f32,s4 --ddt=u4,s8,f8_e4m3,f8_e5m2 --dtag=ba --attr-scales=src:per_dim_1 37x22"),
        larger("--sdt=s4,f8_e5m2 --ddt=u4,s8 --dtag=acb {n}x6x5 --sdt=f32 --ddt=f16 --dtag=abc {n}x6x5"),
        small("--sdt=f4_e2m1 --ddt=e8m0 3x6 --sdt=e8m0 --ddt=f4_e2m1 --dtag=ba 3x4"),
        small("--ddt=f8_e4m3 --attr-scales=dst:dynamic_fp:f8_e4m3:2x16 {n}x40", n=3),
        # Run-time dims.
        small("--runtime-dim-mask=7 --ddt=f32,s8 --dtag=acb {n}x19x5"),
        larger("--runtime-dim-mask=7 --ddt=f32,s8 --dtag=abc,acb 2x19x37"),
    )

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        with_zero_points = [link.argument for link in values["attr-zero-points"]]
        for argument, dtype in ("src", values["sdt"]), ("dst", values["ddt"]):
            is_integer = dtype.startswith(("s", "u"))
            if argument in with_zero_points and not is_integer:
                return "a zero point on a float tensor"
        if "dst" in with_zero_points and has_sum_post_op(values):
            return "a dst zero point with a sum post-op"
        if values["oflag"] and values["ddt"] != "s8":
            return "compensation for a dst that is not s8"
        return ""

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        [dims] = problem.tensors
        src_strides, dst_strides = values["strides"]
        src = tensor(dims, values["sdt"], values["stag"], src_strides)
        dst = tensor(dims, values["ddt"], values["dtag"], dst_strides)
        sums = {
            _COMPENSATIONS[flag]: tensor(broadcast_shape(dims, mask), "s32", "abx") for flag, mask in values["oflag"]
        }
        op = CompensatedReorder(src, dst, **sums) if sums else Reorder(src, dst)
        varying = dims_in_mask(values["runtime-dim-mask"], len(dims))
        return op.with_varying({"src": varying, "dst": varying})

    def spell(self, op: Reorder | CompensatedReorder) -> list[str]:
        tensors = spell_options(sdt=op.src.dtype, ddt=op.dst.dtype, stag=spell_tag(op.src), dtag=spell_tag(op.dst))
        mask = mask_of_dims(op.src.varying)
        flags = [
            f"{flag}:{broadcast_mask(op.descs[name])}" for flag, name in _COMPENSATIONS.items() if name in op.descs
        ]
        return [*tensors, f"--oflag={'+'.join(flags)}", f"--runtime-dim-mask={mask}", spell_dims(op.src.dims)]

    def fill(self, op: Reorder, rng: np.random.Generator) -> Arrays:
        """Steps of 1/64 round in 16 bits, halves tie in integers, and the largest values saturate or overflow."""
        steps = rng.choice(np.array([1 / 64, 1 / 64, 1 / 2, 9], np.float32), op.src.dims)
        values = rng.integers(-8191, 8192, op.src.dims, np.int32).astype(np.float32) * steps
        highest = DTYPES[op.src.dtype].highest
        if highest < 2**9:  # nearly every value would saturate in src already
            values = np.fmod(values, highest + 1)
        if op.src.dtype in ("u8", "u4", "e8m0"):
            values = abs(values)
        return {"src": values}

    def tolerance(self, op: Reorder, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(max_zeros=0.8, allow_ties=False)
