"""Finding an op's reference function, in the module that has the name of its family."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from collections.abc import Mapping

from primlib.cpu.arrays import Reference
from primlib.op import Op

REFERENCES: dict[type[Op], Reference] = {}  # for ops from outside the package, which have no module here
KERNELS: dict[type[Op], tuple[str, Reference]] = {}  # the same with names, as the manual of release 0.1.0 gave them


def reference_of(op: Op) -> Reference | None:
    if type(op) in KERNELS:
        _, reference = KERNELS[type(op)]
        return reference
    return REFERENCES.get(type(op)) or _references_of_family(op.family).get(type(op))


@functools.cache
def _references_of_family(family: str) -> Mapping[type[Op], Reference]:
    module = f"{__package__}.{family}"
    if not family.isidentifier() or importlib.util.find_spec(module) is None:
        return {}
    return getattr(importlib.import_module(module), "REFERENCES", {})
