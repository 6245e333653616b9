"""Cross-entropy. Each direction reads the logits from memory once, and never stores the softmax.

1. A small kernel looks up each sample's label, and leaves the label's logit and weight in scratch (`labels.py`).
2. The rows core goes over the logits, and needs no label to do so (`rows.py`). It also sums over the samples.
3. For the gradient, the small kernel runs again, and stores the one element of each sample that lies at its label.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.rows.planner import Describe, implementations
from primlib.cl.device import Device
from primlib.cl.ops.cross_entropy import rows
from primlib.cl.ops.cross_entropy.labels import label_launches
from primlib.cl.plan import Plan
from primlib.planning.implementation import Implementation
from primlib.primitives.cross_entropy import CrossEntropyBackward, CrossEntropyForward, CrossEntropyOp


def _with_labels(on_rows: Implementation) -> Implementation:
    def plans(op: CrossEntropyOp, attr: Attr, device: Device) -> Iterator[Plan]:
        for plan in on_rows.planner(op, attr, device):
            looking_up, *storing = label_launches(op, plan.descs, device)
            yield replace(plan, launches=(looking_up, *plan.launches, *storing), formulas=None)

    return replace(on_rows, planner=plans, takes=(*on_rows.takes, "s64"))


def _implementations(describe: Describe) -> list[Implementation]:
    return [_with_labels(on_rows) for on_rows in implementations("cross_entropy", describe)]


IMPLEMENTATIONS = {
    CrossEntropyForward: _implementations(rows.forward),
    CrossEntropyBackward: _implementations(rows.backward),
}
