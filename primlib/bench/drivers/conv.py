"""The drivers --conv and --deconv. A problem is a descriptor with a window, and `g` is its number of groups."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance, largest
from primlib.bench.check.data import Arrays, integers, is_wide, nonzero_integers, quantization
from primlib.bench.driver import larger, small, typical
from primlib.bench.drivers.layer import DIRECTION, TYPICAL_TENSORS, LayerDriver
from primlib.bench.drivers.products import PRODUCT_OPTIONS, SEMIRING
from primlib.bench.notation.depthwise import with_depthwise
from primlib.bench.notation.options import MB, Option, Values, choice, strides
from primlib.bench.notation.problems import WINDOW_LETTERS, ParsedProblem, parse_descriptor, spell_window
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.errors import InvalidArgument, Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.primitives.conv_depthwise import ConvDepthwise
from primlib.primitives.deconv import Deconv, DeconvBackwardData, DeconvBackwardWeights, DeconvForward

_WINDOW_3X3 = "ih{h}oh{h}kh3ph1_iw{w}ow{w}kw3pw1"
_WINDOW_1X1 = "ih{h}oh{h}kh1_iw{w}ow{w}kw1"


def _algorithm(prefix: str) -> Option:
    return Option("alg", "direct", choice(("direct", "wino", "auto"), prefix, winograd="wino"))


def _expected_zeros(op: ConvOp | Deconv) -> float:
    """Return the share of zeros to expect in an output that a strided window writes, and may leave gaps in."""
    return 1 - 0.3 / math.prod(axis.stride for axis in op.axes)


class _WindowDriver(LayerDriver):
    """What the drivers of convolution and deconvolution share."""

    transposed = False

    def parse(self, text: str, mb: int) -> ParsedProblem:
        return parse_descriptor(text, mb, {"g": 0, "oc": None}, WINDOW_LETTERS, self.transposed)

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        g, ic, oc = (problem.keys[key] for key in ("g", "ic", "oc"))
        if g and (ic % g or oc % g):
            raise InvalidArgument(f"g is {g}; it must divide both ic, which is {ic}, and oc, which is {oc}")
        channels = (g, oc // g, ic // g) if g else (oc, ic)
        shapes = problem.image("i"), (*channels, *problem.spatial("k")), problem.image("o", "oc")
        algorithm = values["alg"].replace("wino", "winograd")
        return self.layer_op(values, shapes, **problem.window, algorithm=algorithm, **self.extra_parameters(values))

    def extra_parameters(self, values: Values) -> dict[str, Any]:
        """Return the op's keyword arguments that only one of the two drivers has."""
        return {}

    def spell(self, op: ConvOp | Deconv) -> list[str]:
        src, _, dst = (op.descs[role] for role in op.roles)
        groups = op.groups if op.has_group_dim or op.groups > 1 else None
        keys = {"g": groups, "mb": src.dims[0], "ic": src.dims[1], "oc": dst.dims[1]}
        return [*self.spell_layer(op), *spell_options(alg=op.algorithm), spell_window(keys, op.axes, self.transposed)]


class ConvDriver(_WindowDriver):
    name = "conv"
    op_class = (ConvOp, ConvDepthwise)
    forward = ConvForward
    backward_data = ConvBackwardData
    backward_weights = ConvBackwardWeights
    example = "g2mb8_ic16ih7_oc32kh3ph1"
    options = (DIRECTION, *PRODUCT_OPTIONS, strides(3), _algorithm("convolution_"), SEMIRING, MB)
    samples = (
        typical(TYPICAL_TENSORS + " --alg=auto mb{n}ic{c}oc{oc}_" + _WINDOW_3X3, "3x3"),
        typical(TYPICAL_TENSORS + " --alg=auto mb{n}ic{c}oc{oc}_" + _WINDOW_1X1, "1x1"),
        typical(TYPICAL_TENSORS + " --alg=auto g{c}mb{n}ic{c}oc{c}_" + _WINDOW_3X3, "depthwise"),
        typical(TYPICAL_TENSORS + " --attr-post-ops=dw:k3s1p1:{dt} mb{n}ic{c}oc{oc}_" + _WINDOW_1X1),
        # Dense and grouped.
        small("--dir=FWD_B,BWD_D,BWD_WB --stag=axb mb1ic4ih5oc12kh3sh2ph1"),
        small("--dir=FWD_B,BWD_D,BWD_WB --stag=abx --wtag=abx g2mb2ic6iw7oc4kw2sw3"),
        small("--dir=FWD_B,BWD_D,BWD_WB --dt=f16 mb1ic8ih3oc8kh2ph1"),
        larger("--dir=FWD_B,BWD_D,BWD_WB --dt=f32,f16 --stag=abx,axb mb3ic48ih13oc72kh3ph1"),
        larger("--dir=FWD_B,BWD_D,BWD_WB --dt=f32,f16 --stag=abx,axb g2mb3ic10ih12oc14kh3sh2ph1dh1"),
        larger("--dir=FWD_B,BWD_D,BWD_WB --dt=bf16 mb{n}ic4ih5oc12kh2sh3ph1"),
        larger("--dt=u8:s8:u8 --attr-scales=wei:per_oc --attr-zero-points=src:common:2 mb3ic24ih9oc20kh3ph1"),
        small("--dt=s8:s8:s32 --attr-zero-points=src:common:2 mb{n}ic3ih4oc5kh3sh2ph1", n=1),
        small("--dt=u8:s8:s32 mb{n}ic4ih3oc4kh2 --dir=BWD_D --dt=s32:s8:u8 mb{n}ic4ih3oc4kh2", n=1),
        larger("--dt=f16,u8:s8:u8 mb2ic3ih20oc16oh10kh7sh2ph3 --dt=f32 g8mb4ic32ih14oc32kh3ph1"),
        larger("--dt=u8:s8:u8 --attr-scales=wei:per_oc mb3ic32ih9oc40kh3ph1"),
        small("--dir=BWD_D --stag=axb mb{n}ic2ih10oc3kh5sh5", n=1),  # too many phases for a launch each
        larger("--dir=BWD_D --stag=abx mb{n}ic2ih12oc3kh7sh5"),
        # Depthwise.
        small("--skip-impl=tiled_gpu --dir=FWD_B,BWD_D,BWD_WB --stag=abx,axb g4mb2ic4ih8oc4kh3ph1"),
        small("--skip-impl=tiled_gpu --dir=FWD_B,BWD_D,BWD_WB --stag=abx,axb g5mb1ic5ih7oc5kh3sh2ph1"),
        larger("--dir=FWD_B,BWD_D,BWD_WB --dt=f32,bf16 --stag=abx,axb g20mb3ic20ih12oc20kh3ph1"),
        larger("--dir=FWD_B,BWD_D,BWD_WB --dt=f32,bf16 --stag=abx,axb g18mb2ic18ih13oc18kh3sh2ph1"),
        larger("--dir=FWD_B,BWD_D,BWD_WB --stag=axb g4mb{n}ic4ih4oc4kh3ph1"),
        larger("--dir=FWD_B,BWD_D,BWD_WB --stag=axb g4mb{n}ic4ih8oc4kh7ph3"),
        larger("--dir=FWD_B,BWD_D --stag=axb --wtag=abx g4mb{n}ic4ih4oc4kh3ph1"),
        larger("--dt=u8:s8:u8 --attr-scales=wei:per_oc --attr-zero-points=src:common:2 g12mb2ic12ih9oc12kh3ph1"),
        # Several groups in a vector.
        small("--dir=FWD_B --stag=axb --dtag=axb g8mb{n}ic16ih2iw9oc16kh3kw3ph1pw1", n=1),
        # Kernels that layers share.
        small("--dir=FWD_B --stag=axb mb{n}ic2ih3oc20kh2ph1", n=1),
        small("--dir=FWD_B --stag=axb g17mb{n}ic17ih2iw12oc17kh3kw3ph1pw1", n=1),
        # Winograd's algorithm.
        small("--alg=wino --dir=FWD_B,BWD_WB --stag=abx --dtag=abx mb1ic3ih2iw9oc2kh3kw3ph1pw1"),
        small("--alg=wino --dir=BWD_D --stag=axb --dtag=axb mb2ic2ih2oc9kh3ph1"),
        larger("--alg=wino --dir=FWD_I,FWD_B,BWD_D,BWD_WB --stag=abx,axb mb3ic40ih13oc36kh3ph1"),
        larger("--alg=wino --dir=FWD_B,BWD_WB mb{n}ic8ih4oc8kh3ph1"),
        small("--alg=wino --dir=FWD_I --stag=axb mb{n}ic16ih2iw6oc32kh3kw3ph1pw1", n=1),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        return with_depthwise(super().op(problem, values), values)

    def spell(self, op: Any) -> list[str]:
        if isinstance(op, ConvDepthwise):
            *options, problem = super().spell(op.first)
            return [*options, *spell_options(dtag=spell_tag(op.dst)), problem]
        return super().spell(op)

    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        if not isinstance(op, ConvDepthwise):
            return super().fill(op, rng)
        first = op.first
        if is_wide(first.dst):  # the middle stays as small as in f16, so that its own sums are exact too
            first = first.with_tensors({"dst": MemoryDesc(first.dst.dims, "f16")})
        arrays = super().fill(first, rng) | {"depthwise_weights": nonzero_integers(rng, op.depthwise_weights, 2)}
        if op.depthwise_bias is not None:
            arrays["depthwise_bias"] = integers(rng, op.depthwise_bias, -8, 8)
        if op.middle_scales is not None:
            arrays["middle_scales"] = quantization(rng, "middle_scales", op.middle_scales)
        return arrays

    def extra_parameters(self, values: Values) -> dict[str, Any]:
        if values["dir"].startswith("FWD"):
            return {"training": values["dir"] != "FWD_I", "semiring": values["semiring"]}
        if values["semiring"] != SEMIRING.default:
            raise Unimplemented(f"semiring is {values['semiring']}; gradients need the ordinary sum of products")
        return {}

    def tolerance(self, op: ConvOp | ConvDepthwise, name: str, expected: np.ndarray) -> Tolerance:
        if isinstance(op, ConvDepthwise):  # a post-op's rounding error in the middle goes into the sums
            error = 4 * EPSILON[op.middle_dtype] * largest(expected) if op.leading_post_ops else 0
            return Tolerance(absolute=error, max_zeros=0.7, allow_ties=False)
        if name == "diff_src":
            return Tolerance(max_zeros=_expected_zeros(op))
        if name == "diff_bias":
            return Tolerance(max_zeros=0.2)
        is_mostly_padding = any(axis.output > axis.input for axis in op.axes)
        return Tolerance(max_zeros=0.85 if is_mostly_padding else 0.7, allow_ties=False)

    def flops(self, op: ConvOp | ConvDepthwise) -> int:
        """Taps in the padding count too."""
        if isinstance(op, ConvDepthwise):
            return self.flops(op.first) + self.flops(op.second)
        taps = math.prod(axis.output * axis.kernel for axis in op.axes)
        return 2 * op.batch * op.groups * op.group_inputs * op.group_outputs * taps


class DeconvDriver(_WindowDriver):
    name = "deconv"
    op_class = Deconv
    forward = DeconvForward
    backward_data = DeconvBackwardData
    backward_weights = DeconvBackwardWeights
    transposed = True
    example = "mb8_ic16ih7_oc32kh3sh2"
    options = (DIRECTION, *PRODUCT_OPTIONS, _algorithm("deconvolution_"), MB)
    samples = (  # none is small, because the kernels are those of --conv
        typical(TYPICAL_TENSORS + " --alg=auto mb{n}ic{c}oc{oc}_" + _WINDOW_3X3, "3x3"),
        larger("--dir=FWD_B,BWD_D,BWD_WB mb2ic12ih5oc10oh13kh2sh3ph0"),
    )

    def tolerance(self, op: Deconv, name: str, expected: np.ndarray) -> Tolerance:
        if name == "dst":
            return Tolerance(max_zeros=max(0.85, _expected_zeros(op)), allow_ties=False)
        return Tolerance(max_zeros=0.2 if name == "diff_bias" else 0.7, allow_ties=False)

    def flops(self, op: Deconv) -> int:
        """Products that the padding crops count too."""
        src, weights, _ = (op.descs[role] for role in op.roles)
        pixels = src.size // src.dims[1]
        return 2 * pixels * weights.size
