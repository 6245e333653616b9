"""Turning an application's problem into a command line for the bench tool. `PrimitiveDesc.bench_args` calls this."""

from __future__ import annotations

from primlib.attr import Attr
from primlib.bench.check.reference import without_packed_layouts
from primlib.bench.drivers import driver_of
from primlib.bench.notation.attributes import spell_attr
from primlib.bench.notation.overrides import spell_descs, spell_runtime_dims, varying_dims
from primlib.bench.parse.case import Case
from primlib.bench.parse.grammar import expand
from primlib.errors import InvalidArgument, Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op


def arguments(op: Op, attr: Attr, impl: str | None = None, inplace: bool = False) -> list[str]:
    """Return the shortest arguments of `primlib bench` that give this problem, whose dims are all integers.

    A dim that varies still does so in the result, but has lost its name.
    """
    driver = driver_of(op)
    if any(op.descs[output.name].packing for output in op.outputs):
        raise Unimplemented("a packed output cannot be read back, so bench cannot check it")
    op = without_packed_layouts(op).with_varying(varying_dims(op))
    attr = attr.fixed()
    common_options = [f"--{driver.name}", *spell_attr(attr, op)]
    if impl:
        common_options.append(f"--impl={impl}")
    if inplace and any(option.name == "inplace" for option in driver.options):
        common_options.append("--inplace=true")
    # The driver may give a tensor another rank, which the op's tag does not fit. So the second try spells no layouts.
    for spelled_op in op, op.with_any(*op.descs):
        try:
            *options, problem = driver.spell(spelled_op)
            return _corrected([*options, *common_options], problem, op, attr).words
        except InvalidArgument as error:
            reason = str(error)
    raise Unimplemented(f"the options of --{driver.name} cannot spell {op}: {reason}")


def _corrected(options: list[str], problem: str, op: Op, attr: Attr) -> Case:
    """Read back what a driver has spelled, and add the overrides that make it equal to `op` and `attr`."""

    def read(*overrides: str, skip_invalid: str = "false") -> Case:
        return next(expand([*options, *overrides, f"--skip-invalid={skip_invalid}", problem]))

    # A workspace and the post-ops' operands depend on the other tensors, so they are corrected in a second round.
    descs = _differing(op.descs, read().op.descs)
    case = read(spell_descs(descs))
    descs |= _differing(op.descs | attr.operands, case.op.descs | case.attr.operands)
    overrides = [spell_descs(descs)]
    case = read(*overrides)
    if varying_dims(case.op) != varying_dims(op):
        overrides.append(spell_runtime_dims(op))
        case = read(*overrides)
    if (case.op, case.attr) != (op, attr):
        raise InvalidArgument(f"they give {case.op} with {case.attr}")
    if case.driver.why_invalid(case.problem, case.values):
        return case
    return read(*overrides, skip_invalid="true")


def _differing(wanted: Descs, got: Descs) -> dict[str, MemoryDesc]:
    """Return those of the `wanted` descriptors whose dims, type or layout `got` lacks."""
    return {name: desc.fixed() for name, desc in wanted.items() if name not in got or desc.fixed() != got[name].fixed()}
