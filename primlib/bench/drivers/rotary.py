"""The driver --rotary, which benchdnn does not have. A problem is SRC:TABLES[:POSITIONS]."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import DT, TAG, Option, Values, boolean, dtype
from primlib.bench.notation.problems import ParsedProblem, parse_dims, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument
from primlib.primitives.rotary import Rotary


def _with_rank(dims: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """Return the first `rank` dims if only 1s follow them. Otherwise they stay, for the op to refuse."""
    return dims[:rank] if rank and set(dims[rank:]) == {1} else dims


class RotaryDriver(Driver):
    name = "rotary"
    op_class = Rotary
    example = "2x8x128x128:512x48:2x1x128"
    options = (
        DT,
        Option("tdt", "f32", dtype),  # the tables' type
        TAG,
        Option("interleaved", "false", boolean),
    )
    samples = (
        typical("--dt={dt} --tag={tag} {n}x{c}x{h}x{w}:{oc}x{ow}:{n}x1x{h}"),
        typical("--dt={dt} --tag={tag} {n}x{c}x{h}x{w}:{oc}x2:{n}x1x{h}"),  # for images whose output is the wider
        small("{n}x3x19:20x8:{n}x3"),
        small("--interleaved=true {n}x3x11:20x4:{n}x3"),  # Oclgrind loses track of 8 lanes that a swizzle widens to 16
        small("--dt=f16 --interleaved=true 2x3x12:1x3x6"),
        larger("--dt=f32,bf16 --tag=acbd --interleaved=false,true {n}x4x33x80:100x32:{n}x1x33"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        problem = parse_dims(text, mb, None)
        if len(problem.tensors) not in (2, 3):
            raise InvalidArgument(f"the problem has {len(problem.tensors)} tensors; it needs SRC:TABLES[:POSITIONS]")
        if len(problem.tensors) == 2:
            return problem
        # The tables and the positions have ranks of their own, so they lose the 1s that `parse_dims` has added.
        src, table, positions = problem.tensors
        tensors = src, _with_rank(table, 2), _with_rank(positions, len(src) - 1)
        spelled = problem.text.replace(spell_dims(*problem.tensors), spell_dims(*tensors), 1)
        return ParsedProblem(spelled, problem.name, tensors)

    def op(self, problem: ParsedProblem, values: Values) -> Rotary:
        src = tensor(problem.tensors[0], values["dt"], values["tag"])
        table = tensor(problem.tensors[1], values["tdt"], "abx")
        positions = tensor(problem.tensors[2], "s32", "abx") if len(problem.tensors) == 3 else None
        return Rotary(src, table, table, positions, interleaved=values["interleaved"])

    def spell(self, op: Rotary) -> list[str]:
        options = spell_options(dt=op.src.dtype, tdt=op.cos.dtype, tag=spell_tag(op.src), interleaved=op.interleaved)
        return [*options, spell_dims(*(desc.dims for desc in (op.src, op.cos, op.positions) if desc is not None))]

    def fill(self, op: Rotary, rng: np.random.Generator) -> Arrays:
        """The tables hold multiples of 1/4, so that results are exact. A few positions are out of range."""
        arrays = {name: nonzero_integers(rng, op.descs[name], 4) / 4 for name in ("cos", "sin")}
        arrays["src"] = nonzero_integers(rng, op.src, 16)
        if op.positions is not None:
            rows = op.cos.dims[0]
            positions = integers(rng, op.positions, 0, max(0, rows - 1))
            positions.flat[4::16] = -1
            positions.flat[12::16] = rows
            arrays["positions"] = positions
        return arrays

    def tolerance(self, op: Rotary, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(max_zeros=0.5, allow_ties=False)
