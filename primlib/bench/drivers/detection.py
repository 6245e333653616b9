"""The drivers --nms and --roi-align, which benchdnn does not have."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import DT, TAG, Option, Values, boolean, choice, natural, number
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument
from primlib.primitives.detection import NonMaxSuppression, RoiAlign


class SuppressionDriver(Driver):
    """A problem is IMAGESxCLASSESxBOXES."""

    name = "nms"
    op_class = NonMaxSuppression
    example = "1x80x1000"
    options = (DT, TAG)
    samples = (typical("--dt={dt} --tag={tag} {n}x{c}x{w}"), small("{n}x3x21"), larger("--dt=f32,f16 {n}x5x700"))

    def op(self, problem: ParsedProblem, values: Values) -> NonMaxSuppression:
        dims = problem.tensors[0]
        return NonMaxSuppression(
            tensor((dims[0], dims[-1], 4), values["dt"], "abx"), tensor(dims, "s32", values["tag"])
        )

    def spell(self, op: NonMaxSuppression) -> list[str]:
        return [*spell_options(dt=op.boxes.dtype, tag=spell_tag(op.order)), spell_dims(op.order.dims)]

    def fill(self, op: NonMaxSuppression, rng: np.random.Generator) -> Arrays:
        """The corners are small integers, so no overlap is near the threshold. The last class ends early."""
        count = op.order.dims[2]
        order = rng.random(op.order.dims).argsort()
        order[:, -1:, (count + 1) // 2 :] = -1
        numbers = {"threshold": np.array([0.2501]), "limit": np.array([count // 2 + 1])}
        return {"boxes": integers(rng, op.boxes, 0, 8), "order": order, **numbers}

    def tolerance(self, op: NonMaxSuppression, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(max_zeros=1.0, allow_ties=False)


class RoiAlignDriver(Driver):
    """A problem is SRC:DST."""

    name = "roi-align"
    op_class = RoiAlign
    example = "1x256x50x50:100x256x7x7"
    tensor_count = 2
    options = (
        DT,
        TAG,
        Option("alg", "avg", choice(["avg", "max"])),
        Option("samples", "0", natural),
        Option("scale", "1", number),
        Option("half-pixel", "true", boolean),
    )
    samples = (
        typical("--dt={dt} --tag={tag} {n}x{c}x{h}x{w}:{oc}x{c}x2x4"),
        small("{n}x3x9x7:5x3x2x4"),
        small("--alg=max --samples=2 --scale=0.5 --half-pixel=false {n}x3x9x7:5x3x4x2"),
        larger("--dt=f32,f16 --tag=abx,axb --alg=avg,max {n}x20x30x40:17x20x4x4"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> RoiAlign:
        src, dst = (tensor(dims, values["dt"], values["tag"]) for dims in problem.tensors)
        if dst.ndim != 4:
            raise InvalidArgument(f"dst has dims {dst.dims}; it needs regions, channels, rows and columns")
        regions = tensor((dst.dims[0], 4), "f32", "abx")
        options = {"samples": values["samples"], "scale": values["scale"], "half_pixel": values["half-pixel"]}
        return RoiAlign(src, regions, dst=dst, bins=(dst.dims[2], dst.dims[3]), algorithm=values["alg"], **options)

    def spell(self, op: RoiAlign) -> list[str]:
        options = {"alg": op.algorithm, "samples": op.samples, "scale": op.scale, "half-pixel": op.half_pixel}
        return [*spell_options(dt=op.src.dtype, tag=spell_tag(op.src), **options), spell_dims(op.src.dims, op.dst.dims)]

    def fill(self, op: RoiAlign, rng: np.random.Generator) -> Arrays:
        """Regions may reach past the image. No sample lies on its edge, where the result jumps."""
        count = op.regions.dims[0]
        corners = rng.integers(-2, 4, (count, 2)) + 0.1
        regions = np.concatenate([corners, corners + rng.integers(1, 9, (count, 2))], 1)
        images = integers(rng, op.images, 0, max(0, op.src.dims[0] - 1))
        images[7::8] = -1
        return {"src": abs(nonzero_integers(rng, op.src, 16)), "regions": regions, "images": images}

    def tolerance(self, op: RoiAlign, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(max(2e-5, EPSILON[op.dst.dtype]), 2e-5, max_zeros=1.0)
