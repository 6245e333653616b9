"""Prints formulas of integers as OpenCL C.

They compute in `long`. C leaves signed overflow, a divisor of 0 and long shifts open, so each is spelled out here.
"""

from __future__ import annotations

from collections.abc import Callable

from primlib.cl.codegen import printer
from primlib.cl.codegen.emitter import STORAGE, Bounds, Emitter
from primlib.cl.codegen.printer import vector
from primlib.cl.index import Index
from primlib.cl.plan import Tensor
from primlib.expr import Expr, call, equal, not_equal, where

# Unsigned arithmetic wraps around. `{n}` is the width of a vector.
_FORMS = {
    "add": "as_long{n}(as_ulong{n}({0}) + as_ulong{n}({1}))",
    "sub": "as_long{n}(as_ulong{n}({0}) - as_ulong{n}({1}))",
    "mul": "as_long{n}(as_ulong{n}({0}) * as_ulong{n}({1}))",
    "neg": "as_long{n}(-as_ulong{n}({0}))",
    "abs": "as_long{n}(abs({0}))",
    "bit_and": "{0} & {1}",
    "bit_or": "{0} | {1}",
    "bit_xor": "{0} ^ {1}",
    "c_shift_left": "as_long{n}(as_ulong{n}({0}) << as_ulong{n}({1}))",
    "c_shift_right": "{0} >> {1}",
}


def _truncated_quotient(a: Expr, b: Expr) -> Expr:
    if b.op == "constant" and b.number > 0:
        return a / b
    may_trap = equal(b, 0) | equal(b, -1)  # the lowest integer has no negative
    return where(may_trap, a * b, a / where(may_trap, 1, b))


def _floored_quotient(a: Expr, b: Expr) -> Expr:
    quotient = _truncated_quotient(a, b)
    was_rounded_up = not_equal(b, 0) & not_equal(quotient * b, a) & ((a ^ b) < 0)
    return quotient - was_rounded_up


def _is_short_shift(count: Expr) -> Expr:
    return (count >= 0) & (count < 64)


_SPELLED_OUT: dict[str, Callable[[Expr, Expr], Expr]] = {
    "trunc_div": _truncated_quotient,
    "floor_div": _floored_quotient,
    "shift_left": lambda a, count: where(_is_short_shift(count), call("c_shift_left", a, count), 0),
    "shift_right": lambda a, count: call("c_shift_right", a, where(_is_short_shift(count), count, 63)),
}


def _in_c_operations(formula: Expr) -> Expr:
    """The formula in operations that C defines for all their arguments."""
    rewritten: dict[Expr, Expr] = {}
    for node in formula.nodes():
        args = tuple(rewritten[arg] for arg in node.args)
        rewritten[node] = _SPELLED_OUT[node.op](*args) if node.op in _SPELLED_OUT else Expr(node.op, args, node.text)
    return rewritten[formula]


def _function(name: str, formula: Expr, width: int) -> str:
    """A C function that computes the formula on `width` longs at once. It takes `formula.variables()` in order."""
    kind = vector("long", width)
    texts: dict[Expr, str] = {}
    statements: list[str] = []
    for node in _in_c_operations(formula).nodes():
        args = [texts[arg] for arg in node.args]
        if node.op == "variable":
            texts[node] = node.text
        elif node.op == "constant":
            texts[node] = f"({kind})({int(node.number)}L)"
        else:
            form = _FORMS.get(node.op)
            value = form.format(*args, n=vector("", width)) if form else printer.operation(node.op, args)
            texts[node] = f"t{len(statements)}"
            statements.append(f"const {kind} {texts[node]} = {value};")
    parameters = ", ".join(f"{kind} {variable}" for variable in formula.variables()) or "void"
    return "\n".join([f"static inline {kind} {name}({parameters}) {{", *statements, f"return {texts[node]};", "}"])


def apply(io: Emitter, formula: Expr, width: int, values: dict[str, str]) -> str:
    """A call of the kernel's one formula, on C expressions of `width` longs."""
    name = f"formula_{vector('long', width)}"
    io.define(name, _function(name, formula, width))
    return f"{name}({', '.join(values[variable] for variable in formula.variables())})"


def load(io: Emitter, tensor: Tensor, offset: Index, width: int = 1, bounds: Bounds = ()) -> str:
    """An expression for elements as longs."""
    elements = io.read(tensor, offset, width, bounds)
    signed, unsigned = vector("long", width), vector("ulong", width)
    if tensor.desc.dtype == "s32":
        # Mesa 22.3 compares a converted int wrongly. Compilers that optimize turn these shifts into the conversion.
        return f"(as_{signed}(convert_{unsigned}({elements}) << 32) >> 32)"
    return f"convert_{signed}({elements})"


def low_bits(tensor: Tensor, value: str, width: int) -> str:
    """The longs in `value`, wrapped around into the tensor's type."""
    storage = STORAGE[tensor.desc.dtype]
    unsigned = "u" + storage.removeprefix("u")
    return f"as_{vector(storage, width)}(convert_{vector(unsigned, width)}({value}))"
