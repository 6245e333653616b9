"""Preparing a model for many sizes without running it, as `primlib compile` does."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from primlib.errors import Unimplemented
from primlib.interop.onnx.model import Model
from primlib.interop.onnx.variants import Variant
from primlib.runtime.backend import Executable


class ModelPreparer:
    """Prepares a model that has not run yet. Its first variant is stored as the one that later processes start with."""

    def __init__(self, model: Model) -> None:
        if model.runs_in_stages:
            raise Unimplemented("the model's dims or control flow depend on its data, so the sizes cannot be listed")
        if shaping := model._shaping & model.inputs.keys():  # an optional input keeps its default
            raise Unimplemented(f"the values of {sorted(shaping)} decide dims, so the sizes cannot be listed")
        self._model = model
        self._last: Variant | None = None
        self._variants = 0
        self._follows_first_input = False
        model._first_variant_serves_all = True

    def prepare(self, shapes: Mapping[str, tuple[int, ...]]) -> list[Executable]:
        """Wait for the compiles that inputs of these shapes need, and return what would run them."""
        model = self._model
        inputs = {name: np.broadcast_to(np.ones((), port.dtype), shapes[name]) for name, port in model.inputs.items()}
        variant, sizes = model._variant_for(inputs)
        if variant is not self._last:
            self._last = variant
            self._variants += 1
            self._follows_first_input |= bool(sizes) and not variant.is_general
        variant.program.prepare(sizes)
        return [primitive.executable for primitive in dict.fromkeys(variant.program._runner.binding(sizes).primitives)]

    @property
    def covers_any_order(self) -> bool:
        """Whether a later process needs the same kernels, whichever of the prepared sizes it meets first."""
        has_one_stored_variant = self._variants == 1 and self._model._has_stored_variant
        return has_one_stored_variant or not self._follows_first_input
