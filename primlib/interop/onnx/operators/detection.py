"""The operators of object detectors. stages/counting.py builds NonMaxSuppression from two of those here."""

from __future__ import annotations

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.errors import InvalidArgument
from primlib.graph import Value
from primlib.interop.onnx.operators.selection import coordinates_of
from primlib.interop.onnx.operators.table import Context, layer, own_operator
from primlib.primitives.detection import NonMaxSuppression, RoiAlign


@own_operator("PaddedSuppression", center_point_box=[0, 1])
def padded_suppression(
    context: Context, boxes: Value, scores: Value, limit: Value | None = None, most_overlap: Value | None = None,
    least_score: Value | None = None, *, center_point_box: int = 0,
) -> Value:  # fmt: skip
    """For each image and class, the indices of the boxes that are kept, and then -1."""
    if (boxes.ndim, scores.ndim) != (3, 3):
        raise InvalidArgument("boxes and scores must each have 3 dims")
    context.assume.match(boxes.dims, [scores.dims[0], scores.dims[2], 4])
    if limit is None or scores.size == 0:
        return g.fill(context.graph, scores.dims, -1, "s64")
    if center_point_box:
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = g.concat([centres - halves, centres + halves], 2)
    is_candidate = g.equal(scores, scores) if least_score is None else scores > least_score.reshape(())
    # A score that is left out sorts after all others, even after minus infinity.
    ranked, order = g.top_k(g.where(is_candidate, -scores, np.nan), None, largest=False)
    order = g.elementwise(lambda score, box: e.where(e.equal(score, score), box, -1), ranked, order, dtype="s32")
    threshold = context.graph.constant([0.0]) if most_overlap is None else most_overlap.reshape([1])
    op = NonMaxSuppression(boxes.desc, order.desc, threshold.desc)
    limit = limit.reshape([1]).astype("s32")
    return g.apply(op, boxes=boxes, order=order, threshold=threshold, limit=limit)["dst"].astype("s64")


@own_operator("SelectedBoxes")
def selected_boxes(context: Context, kept: Value, places: Value) -> Value:
    """A row (image, class, box) for each of some places in the flattened result of PaddedSuppression."""
    if places.size == 0:
        return g.fill(context.graph, [0, 3], 0, "s64")
    images, classes, _ = coordinates_of(places, kept.dims)
    return g.concat([column[:, None] for column in (images, classes, g.gather(kept.reshape([-1]), places))], 1)


@layer("RoiAlign", mode=("avg", "max"), coordinate_transformation_mode=("half_pixel", "output_half_pixel"))
def roi_align(
    context: Context, x: Value, regions: Value, images: Value, *, coordinate_transformation_mode: str = "",
    mode: str = "avg", output_height: int = 1, output_width: int = 1, sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:  # fmt: skip
    context.assume.match(regions.dims, [*images.dims, 4])
    context.limit_indices(images, x.dims[0])
    half_pixel = coordinate_transformation_mode != "output_half_pixel" and context.opset >= 16
    images = images.astype("s32")
    op = RoiAlign(
        x.desc, regions.desc, images.desc, bins=(output_height, output_width), algorithm=mode,
        samples=max(0, sampling_ratio), scale=spatial_scale, half_pixel=half_pixel,
    )  # fmt: skip
    return g.apply(op, src=x, regions=regions, images=images)["dst"]
