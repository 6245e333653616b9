"""What the bench tool and the tests need to know about one family of primitives. `drivers/shuffle.py` is an example."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays
from primlib.bench.notation.options import Option, Values
from primlib.bench.notation.problems import ParsedProblem, parse_dims
from primlib.op import Op


@dataclass(frozen=True)
class Sample:
    """Sample problems, as the arguments that follow the driver's flag. `typical`, `small` and `larger` make them.

    `{n}` in the arguments marks a size that can grow without bound. The tests set it so high that the tensors pass
    2^31 elements, and check that no index overflows. Everywhere else it stands for the field `n`.
    """

    kind: Literal["typical", "small", "larger"]
    arguments: str
    n: int = 2
    note: str = ""  # tells a typical sample from the driver's others, in the support table


def typical(arguments: str, note: str = "") -> Sample:
    """Make a sample of one forward problem that has every optional tensor and fits any image.

    The arguments have placeholders, such as `{n}x{c}x{h}x{w}`, for the fields of `samples.SampleImage`. The tests of
    descriptors take the driver's first typical sample, and the support table has rows for each.
    """
    return Sample("typical", arguments, note=note)


def small(arguments: str, n: int = 2) -> Sample:
    """Make a sample that is small enough for the Oclgrind simulator. Its sizes should leave partial tiles and vectors.

    A driver's small samples together must reach each of its implementations. They also run on real GPUs.
    """
    return Sample("small", arguments, n)


def larger(arguments: str, n: int = 2) -> Sample:
    """Make a sample that runs on real GPUs but not in the simulator: one with several tiles, or with more types."""
    return Sample("larger", arguments, n)


class Driver:
    """The base of all drivers.

    `parse`, `why_invalid` and `op` turn a command line into an op, and `spell` turns an op back into a command line.
    `fill`, `tolerance` and `flops` need only an op, wherever that came from.
    """

    name: ClassVar[str]  # the driver's flag, without the dashes
    op_class: ClassVar[type[Op] | tuple[type[Op], ...]]  # the base class of its ops, or several
    example = ""  # a problem for --help and for error messages; a driver without one has no command line
    is_alias = False  # whether it is only a second spelling of the problems of another driver
    tensor_count: ClassVar[int | None] = 1  # how many lists of dims a problem string has; None for any number
    options: ClassVar[tuple[Option, ...]]  # all but the attributes; the first one's values vary slowest
    samples: ClassVar[tuple[Sample, ...]]  # the problems that the tests and tools run for this family

    def parse(self, text: str, mb: int) -> ParsedProblem:
        """Read a problem string. `mb` replaces the problem's batch, unless it is 0."""
        return parse_dims(text, mb, self.tensor_count)

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        """Say why benchdnn skips this combination of options as meaningless, or return "" if it does not."""
        return ""

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        """Build the op for a problem and one value of each option."""
        raise NotImplementedError

    def spell(self, op: Any) -> list[str]:
        """Return the options and then the problem string that give `op` back."""
        raise NotImplementedError

    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        """Make values for the op's inputs."""
        raise NotImplementedError

    def given(self, values: Values) -> Arrays:
        """Return the inputs whose values the options spell out. They take the place of those from `fill`."""
        return {}

    def tolerance(self, op: Any, name: str, expected: np.ndarray) -> Tolerance:
        """Say how far the output `name` may be from `expected`. The verifier adds what post-ops need."""
        raise NotImplementedError

    def fpmath_error(self, op: Any, fpmath: str) -> float:
        """Return the absolute error that this fpmath mode may add. Inputs from `fill` are exact in every mode."""
        return 0.0

    def flops(self, op: Any) -> int:
        """Count the op's floating-point operations. A primitive that memory bounds counts 0."""
        return 0


def why_not_in_place(values: Values, types: tuple[str, str], tags: tuple[str, str | None]) -> str:
    """Say why benchdnn skips a case that runs in place with these types and tags of src and dst, or return ""."""
    src_type, dst_type = types
    src_tag, dst_tag = tags
    if values["inplace"] and (src_type != dst_type or dst_tag not in (src_tag, "any")):
        return "in place with another type or tag for dst"
    return ""
