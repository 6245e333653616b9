"""A weighted sum of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from primlib.errors import check_float
from primlib.expr import Expr
from primlib.op import Changes
from primlib.primitives.parameters import spread
from primlib.primitives.sources import Variadic


@dataclass(frozen=True)
class Sum(Variadic):
    """dst = the sum of scales[i] * srcs[i], from left to right. One scale serves all the sources."""

    _: KW_ONLY
    scales: Sequence[float] | float = 1.0

    family = "sum"

    def validate(self) -> Changes:
        self.check_has_sources()
        given = spread("scales", self.scales, len(self.srcs), "sources")
        scales = tuple(check_float(f"scales[{i}]", scale) for i, scale in enumerate(given))
        for name in [*self.sources, "dst"]:
            self.infer(name, self.srcs[0].dims, self.srcs[0].dtype)
        return {"scales": scales, "arguments": self.declared_arguments()}

    @property
    def formula(self) -> Expr:
        """The formula of dst, over variables named after the inputs."""
        terms = [x if scale == 1 else scale * x for scale, x in zip(self.parameters["scales"], self.variables)]
        return sum(terms[1:], terms[0])
