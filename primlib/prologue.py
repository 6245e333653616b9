"""Prologues: what a product does to the rows of its src before it multiplies them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from primlib.errors import InvalidArgument, check_choice, check_float
from primlib.expr import Expr, Value, variable
from primlib.layout import MemoryDesc
from primlib.post_ops import PostEltwise, PostFormula

NORMS = ("rms", "layer")
EPSILON = 1e-5
PREFIX = "prologue"  # of its operands' names

# Dynamic scales round a group of src to the integers from -127 to 127, by the group's largest magnitude.
HIGHEST_LEVEL = 127
LEAST_PEAK = 2.0**-100  # stands in for a smaller magnitude, by which 127 could not be divided


@dataclass(frozen=True, init=False)
class Prologue:
    """src = function(src, **operands), after `norm` has normalized each row of src along its last dim.

    `norm` is "rms", "layer" or None. Each operand broadcasts to src, and `execute` takes it as `prologue_<name>`.
    The function is traced as that of a `PostFormula` is. `rms_norm`, `layer_norm` and `gate` make the usual ones.
    """

    step: PostFormula  # the function with its operands
    norm: str | None
    epsilon: float

    def __init__(
        self,
        function: Callable[..., Value] | Expr | None = None,
        /,
        *,
        norm: str | None = None,
        epsilon: float = EPSILON,
        **operands: MemoryDesc,
    ) -> None:
        if norm is not None:
            check_choice("norm", norm, NORMS)
        if not 0 <= check_float("epsilon", epsilon) < math.inf:
            raise InvalidArgument(f"epsilon is {epsilon}; it must be finite and at least 0")
        step = PostFormula(variable("value") if function is None else function, **operands)
        vars(self).update(step=step, norm=norm, epsilon=float(epsilon) if norm else EPSILON)

    @staticmethod
    def rms_norm(scale: MemoryDesc, epsilon: float = EPSILON) -> Prologue:
        """Each row is divided by the root of its mean square, and multiplied by `prologue_scale`."""
        return Prologue(lambda x, scale: x * scale, norm="rms", epsilon=epsilon, scale=scale)

    @staticmethod
    def layer_norm(scale: MemoryDesc, shift: MemoryDesc, epsilon: float = EPSILON) -> Prologue:
        """Each row gets a mean of 0 and a variance of 1, and then `prologue_scale` and `prologue_shift`."""
        return Prologue(
            lambda x, scale, shift: x * scale + shift, norm="layer", epsilon=epsilon, scale=scale, shift=shift
        )

    @staticmethod
    def gate(factor: MemoryDesc) -> Prologue:
        """src becomes silu(src) * `prologue_factor`, as in the feed-forward layers of Llama."""
        silu = PostEltwise("swish", 1.0).apply(variable("value"), PREFIX)
        return Prologue(silu * variable("factor"), factor=factor)

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The execute-time arguments that it adds."""
        return {PREFIX + suffix: desc for suffix, desc in self.step.operands.items()}

    @property
    def formula(self) -> Expr:
        """The function, over the names of the `operands` and `value`, which is an element of src after the norm."""
        return self.step.apply(variable("value"), PREFIX)

    def with_operands(self, descs: Sequence[MemoryDesc]) -> Prologue:
        """Return the same prologue on other descriptors, given in the order of `operands`."""
        return self._with_step(self.step.with_operands(descs))

    def in_f32(self) -> Prologue:
        """Return the prologue with the constants that an f32 kernel sees."""
        return self._with_step(self.step.in_f32())

    def _with_step(self, step: object) -> Prologue:
        changed = copy.copy(self)
        vars(changed).update(step=step)
        return changed

    def __str__(self) -> str:
        return f"{self.norm}_norm" if self.norm else "formula"
