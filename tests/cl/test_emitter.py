"""Accesses, conversions and names, as every kernel prints them."""

import numpy as np
import pytest

import primlib as pl
from primlib import plugin
from primlib.cl.codegen import printer
from primlib.cl.codegen.emitter import Emitter
from primlib.cl.codegen.fast_math import lowered, operation_of
from primlib.cl.codegen.printer import literal
from primlib.cl.codegen.render import render
from primlib.cl.index import lanes, var
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import DTYPES
from primlib.expr import call, variable
from tests.support import check, run

D = pl.MemoryDesc


@pytest.mark.parametrize(
    ("dtype", "width", "start", "is_cast"),
    [
        ("f32", 4, var("i") * 4, True),
        ("f32", 4, var("i") * 4 + 2, False),
        ("f32", 4, var("i") * 6, False),
        ("f64", 8, var("i") * 8, True),
        ("f64", 16, var("i") * 16, False),  # it needs 128 bytes, and a tensor promises 64
    ],
    ids=str,
)
def test_only_an_aligned_address_becomes_a_vector_pointer(dtype, width, start, is_cast):
    io, tensor = Emitter(aligned=True, conversion=None), Tensor("x", D((999,), dtype))
    read, write = io.read(tensor, start + lanes(width), width), io.write(tensor, start + lanes(width), "v", width)
    assert (read.startswith("vload"), write.startswith("vstore")) == (not is_cast, not is_cast)


@pytest.mark.parametrize(("dtype", "dropped"), [("bf16", 16), ("f16", 13)])
def test_ties_round_to_even(cpu_family, dtype, dropped):
    ties = (np.arange(2 ** (32 - dropped), dtype="u4") << dropped) + 2 ** (dropped - 1)
    src = np.concatenate([ties - 1, ties, ties + 1]).view("f4")
    got = run(pl.PrimitiveDesc(cpu_family, pl.Reorder(D(src.shape), D(src.shape, dtype))), src=src)["dst"]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got.astype("f4"), src.astype(DTYPES[dtype].numpy).astype("f4"))


def test_a_literal_is_decimal_only_where_that_is_exact():
    texts = [literal(value) for value in (-3, -0.0, 0.375, 0.1, 2**30, -np.inf)]
    assert texts == ["-3.0f", "-0.0f", "0.375f", "0x1.99999ap-4f", "0x1p+30f", "-INFINITY"]
    assert literal(0.1, "double") == "0x1.999999999999ap-4"


def test_an_operand_may_have_any_name(cpu_family):
    """Reserved words, built-in functions, and what a kernel might call a stride of another operand."""
    names = ["kernel", "float", "fma", "x", "x_per_column", "x_stride0", "column_stride_of_x"]
    formula = pl.PostFormula(lambda value, **own: value + sum(own.values()), **dict.fromkeys(names, D((3, 1))))
    op = pl.Reduction(D((3, 5)), D((3, 1), strides=(2, 1)))
    check(pl.PrimitiveDesc(cpu_family, op, pl.Attr([formula])))


def test_a_formula_is_named_after_its_job_and_its_type():
    io, x = Emitter(aligned=False, conversion=None), variable("x")
    calls = [io.apply("scale", x * factor, width, x="v") for factor, width in [(2, 8), (2, 1), (3, 8), (2, 8)]]
    assert calls == ["scale_float8(v)", "scale(v)", "scale_2_float8(v)", "scale_float8(v)"]
    assert list(io.functions) == ["scale_float8", "scale", "scale_2_float8"]


def test_a_template_describes_its_tile_after_its_leading_comment():
    text = """## Does nothing.
<%def name="tile(rows)">
  <%block filter="io.header">
    Tile: ${rows} rows
    % if rows > 1:
    in registers.
    % endif
  </%block>
</%def>
${tile(plan)}
${io.header("One more line.")}"""
    source = render(Launch(plugin.template("described", text), 6, (Tensor("x", D((1,))),), (1,), (1,)), False)
    assert source.startswith("// Does nothing.\n// Tile: 6 rows\n// in registers.\n// One more line.\n\ntypedef")
    assert source.count("Tile") == 1


def test_a_negated_negative_number_is_no_decrement():
    formula = lowered(variable("x") * variable("y") - -1)
    assert "--" not in printer.function("f", formula, 1) and "= 1.0f;" in printer.function("f", formula, 1)


def test_only_an_exp_that_cannot_overflow_goes_without_its_upper_clamp():
    x, y = variable("x"), variable("y")
    safe, unsafe = [-abs(x), -0.5 * x * x], [-x, abs(x), 0.5 * x * x, -0.5 * x * y, y * x * x, -0.5 * x]
    assert {operation_of(call("exp", argument)) for argument in safe} == {"exp_of_negative"}
    assert {operation_of(call("exp", argument)) for argument in unsafe} == {"exp"}
