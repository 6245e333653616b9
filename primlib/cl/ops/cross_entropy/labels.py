"""The kernels that read the labels, with a work-item for each sample, and what they share with the row kernels."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, unravel, var
from primlib.cl.plan import Launch, Tensor, in_scratch
from primlib.op import Descs
from primlib.primitives.axis import with_size
from primlib.primitives.cross_entropy import CrossEntropyBackward, CrossEntropyOp

# `counted` is 1, or 0 for an ignored sample. A label that is no class makes its weight NaN.
LOOKED_UP = ("counted", "label_logit", "label_weight")
GROUP = 64


class LabelKernel(NamedTuple):
    """The decisions for labels.cl.mako."""

    stores_gradient: bool
    ignore_index: int
    classes: Index | int
    sample: tuple[Index, ...]  # the coordinates of the work-item's label
    logit: tuple[Index, ...]  # those of that label's logit


def scratch_tensors(op: CrossEntropyOp, descs: Descs) -> dict[str, Tensor]:
    """What the launches pass to each other. `label_result` is a sample's loss, or the gradient at its label."""
    dtype = "f64" if any(desc.dtype == "f64" for desc in descs.values()) else "f32"
    shapes = {"total_weight": (1,) * op.src.ndim} | dict.fromkeys(("label_result", *LOOKED_UP), op.labels.dims)
    return in_scratch(shapes, dtype)


def label_launches(op: CrossEntropyOp, descs: Descs, device: Device) -> list[Launch]:
    """The launch that looks the labels up, and for a gradient the one that stores its elements at the labels."""
    sample_dims = [dim for dim in op.src.varying if dim != op.axis]
    varying = {"src": op.src.varying, "diff_src": op.src.varying, "labels": sample_dims}
    tensors = {name: Tensor(name, desc.with_varying(varying.get(name, ()))) for name, desc in descs.items()}
    for name, tensor in scratch_tensors(op, descs).items():
        tensors[name] = replace(tensor, desc=tensor.desc.with_varying(sample_dims))
    if op.weights is not None and op.axis in op.src.varying:
        tensors["weights"] = Tensor("weights", descs["weights"].with_varying([0]))

    sizes = [tensors["labels"].size(dim) for dim in range(op.src.ndim)]
    sample = tuple(unravel(var("item"), sizes))
    classes = tensors["src"].size(op.axis)
    walk = Walk(1, op.labels.size, sample, (), ())

    def launch(stores_gradient: bool, read: list[str], written: tuple[str, ...]) -> Launch:
        kernel = LabelKernel(
            stores_gradient, op.ignore_index, classes, sample, with_size(sample, op.axis, var("label"))
        )
        used = tuple(replace(tensors[name], writes=name in written) for name in (*read, *written) if name in tensors)
        launch = walk.launch("ops/cross_entropy/labels.cl.mako", kernel, used, device, group=GROUP)
        return replace(launch, indices=[*sizes, classes])

    launches = [launch(False, ["labels", "src", "weights"], LOOKED_UP)]
    if isinstance(op, CrossEntropyBackward):
        launches.append(launch(True, ["labels", "label_result"], ("diff_src",)))
    return launches
