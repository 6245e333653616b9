"""What an object detector does with boxes: suppressing those that overlap, and pooling the features inside them."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_choice, check_float, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.parameters import check_flag, is_sequence

MAX_BOXES = 2**31 - 1  # an index is an s32
MAX_SAMPLES = 1024  # along one side of a bin


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Goes through the boxes of each image in the `order` of each class, and keeps those that no kept one overlaps.

    `boxes` is (images, boxes, 4), with two opposite corners for each. `order` is (images, classes, boxes), and a row
    of it ends at its first index that is out of range. A box is dropped if its intersection over union with a kept one
    exceeds the one number in `threshold`. A row of dst has the indices of the first `limit` kept boxes, and then -1.
    """

    boxes: MemoryDesc
    order: MemoryDesc
    threshold: MemoryDesc = INFERRED
    limit: MemoryDesc = INFERRED
    dst: MemoryDesc = INFERRED

    family = "detection"
    arguments = (
        Input("boxes"),
        Input("order"),
        Input("threshold", optional=True),
        Input("limit", optional=True),
        Output("dst", optional=True),
    )

    def validate(self) -> None:
        self.check_rank("order", 3, 3)
        images, _, count = self.order.dims
        if isinstance(count, int) and count > MAX_BOXES:
            raise InvalidArgument(f"order has {count} boxes; the limit is {MAX_BOXES}")
        self.infer("boxes", (images, count, 4), "f32")
        self.infer("threshold", (1,), "f32")
        self.infer("limit", (1,), "s32")
        self.infer("dst", self.order.dims, "s32")
        self.check_floats("boxes", "threshold")
        for name in "order", "limit", "dst":
            self.check_dtype(name, "s32")


@dataclass(frozen=True)
class RoiAlign(Op):
    """Divides regions of images into `bins` (rows, columns), and pools bilinear samples of src in each bin.

    src is (images, channels, height, width). A row of `regions` is (left, top, right, bottom), which `scale` turns
    into pixels, and `images` says which image it lies in. dst is (regions, channels, rows, columns), and is 0 for an
    image that is out of range. A bin has `samples` by `samples` samples, or with 0 about one for each of its pixels.
    With `half_pixel` the centre of the first pixel is at 0.5. Otherwise it is at 0, and a region is at least 1 by 1.
    As in ONNX, "max" takes the greatest of the four weighted pixels of all samples.
    """

    src: MemoryDesc
    regions: MemoryDesc
    images: MemoryDesc = INFERRED
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    bins: tuple[int, int] = (1, 1)
    algorithm: str = "avg"
    samples: int = 0
    scale: float = 1.0
    half_pixel: bool = True

    family = "detection"
    arguments = (Input("src"), Input("regions"), Input("images", optional=True), Output("dst", True, like=("src",)))

    def validate(self) -> Changes:
        self.check_rank("src", 4, 4)
        self.check_rank("regions", 2, 2)
        if not is_sequence(self.bins) or len(self.bins) != 2:
            raise InvalidArgument(f"bins is {self.bins!r}; it must be the numbers of rows and of columns")
        bins = tuple(check_int("a number of bins", count, 1, MAX_BOXES) for count in self.bins)
        count = self.regions.dims[0]
        self.infer("regions", (count, 4), "f32")
        self.infer("images", (count,), "s32")
        self.infer("dst", (count, self.src.dims[1], *bins), self.src.dtype)
        self.check_floats("src", "regions", "dst")
        self.check_dtype("images", "s32")
        return {
            "bins": bins,
            "algorithm": check_choice("algorithm", self.algorithm, ("avg", "max")),
            "samples": check_int("samples", self.samples, 0, MAX_SAMPLES),
            "scale": check_float("scale", self.scale),
            "half_pixel": check_flag("half_pixel", self.half_pixel),
        }
