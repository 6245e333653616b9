"""Nothing in promised.txt is removed or changed so that a call would break, and nothing is exported unlisted."""

import ast
import importlib
import inspect
import re
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path

import mpi4py
import pytest

import primlib as pl
from primlib.op import Input, Op, Output
from tests.cl.handwritten import DESC, VALUES, execute, plan

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
REST = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def listing():
    """{module: {path within it: the text of its signature, or ""}}"""
    modules, path = {}, []
    text = Path(__file__).with_name("promised.txt").read_text()
    for indent, name, signature in re.findall(r"^( *)([\w.]+)(.*)$", text, re.MULTILINE):
        path[len(indent) // 2 :] = [name]
        modules.setdefault(path[0], {}).update({tuple(path[1:]): signature} if indent else {})
    return modules


def parameters(signature):
    return list(inspect.signature(eval(f"lambda {signature[1:-1]}: 0")).parameters.values())


def breaks(old, new):
    """The parameters through which a call that fitted `old` fails with `new`, or means something else."""
    places = [parameter for parameter in new if parameter.kind in POSITIONAL]
    found, matched = [], []
    for place, was in enumerate(old):
        if was.kind in POSITIONAL:
            now = places[place] if place < len(places) else None
            fits = now and (was.kind == Parameter.POSITIONAL_ONLY or (now.name, now.kind) == (was.name, was.kind))
        elif was.kind in REST:
            fits = now = next((each for each in new if each.kind == was.kind), None)
        else:
            now = next((each for each in new if each.name == was.name), None)
            fits = now and now.kind != Parameter.POSITIONAL_ONLY
        if fits and was.default is not Parameter.empty:
            fits = now.default is not Parameter.empty and was.default in (..., now.default)
        matched += [now.name] if fits else []
        found += [] if fits else [was.name]
    required = [now.name for now in new if now.default is Parameter.empty and now.kind not in REST]
    return found + [name for name in required if name not in matched + found]


def present_parameters(owner, name):
    """As a caller sees them, so without `self`."""
    value = getattr(owner, name)
    if inspect.isclass(value) and inspect.isfunction(value.__init__):
        owner, name, value = value, "__init__", value.__init__
    has_self = inspect.isclass(owner) and inspect.isfunction(inspect.getattr_static(owner, name))
    return list(inspect.signature(value).parameters.values())[has_self:]


def has_member(owner, name):
    """An instance's attribute counts if it is a dataclass's field, or a method assigns it. Reading it is not enough."""
    if hasattr(owner, name) or name in getattr(owner, "__dataclass_fields__", ()):
        return True
    bases = [base for base in getattr(owner, "__mro__", ()) if base.__module__.startswith(("primlib", __name__))]
    return any(name in assigned_attributes(base) for base in bases)


def assigned_attributes(kind):
    """The names that methods set, as `self.name = ...` or `object.__setattr__(self, "name", ...)`."""
    source = inspect.getsource(kind)
    targets = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assigned = {node.attr for node in targets if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    return assigned | set(re.findall(r'__setattr__\(self, "(\w+)"', source))


def is_op(value):
    return inspect.isclass(value) and issubclass(value, Op)


@pytest.mark.parametrize("name", listing())
def test_a_module_keeps_its_promises(name, monkeypatch):
    monkeypatch.setattr(mpi4py.rc, "initialize", False)
    module, promised, faults = importlib.import_module(name), listing()[name], []
    listed = {path[0] for path in promised}
    assert sorted(module.__all__) == sorted(listed)
    for path, signature in promised.items():
        owner = getattr(module, path[0]) if len(path) > 1 else module
        if not has_member(owner, path[-1]):
            faults.append(f"{'.'.join(path)} is gone")
        elif signature and (broken := breaks(parameters(signature), present_parameters(owner, path[-1]))):
            faults.append(f"{'.'.join(path)} has changed {', '.join(broken)}")
    assert not faults


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("(renamed, b, c=1, d=0, *, e=5, f=0, **others)", []),
        ("(a, /, b, c=1, e=5, **options)", []),
        ("(a, /, renamed, c=1, *, e=2, **options)", ["b", "renamed"]),
        ("(a, /, b, *, c=1, e=2, **options)", ["c"]),
        ("(a, /, b, c=2, *, e=2, **options)", ["c"]),
        ("(a, /, b, c=1, *, e, **options)", ["e"]),
        ("(a, /, b, c=1, *, e=2, f)", ["options", "f"]),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(new, broken):
    assert breaks(parameters("(a, /, b, c=1, *, e=..., **options)"), parameters(new)) == broken


class HalfRemoved:
    declared: int

    def __init__(self):
        self.kept = self.only_read


def test_type_checkers_are_shown_the_ops_that_load_on_first_use():
    imports = [node for node in ast.walk(ast.parse(inspect.getsource(pl))) if isinstance(node, ast.ImportFrom)]
    shown = {alias.name: node.module for node in imports for alias in node.names if ".primitives." in node.module}
    ops = [getattr(pl, name) for name in pl.__all__ if is_op(getattr(pl, name))]
    assert shown == {op.__name__: f"primlib.primitives.{op.family}" for op in ops}


def test_a_member_that_is_gone_is_missed():
    assert [has_member(HalfRemoved, name) for name in ("kept", "only_read", "declared")] == [True, False, False]
    assert [has_member(pl.Stream, name) for name in ("wait", "engine", "device")] == [True, True, False]


def test_what_the_first_releases_examples_imported_from_elsewhere_still_works(cpu_family, monkeypatch):
    from primlib.cl.implementations import IMPLEMENTATIONS
    from primlib.cpu.kernels import KERNELS
    from primlib.extras import load

    @dataclass(frozen=True)
    class Doubling(Op):
        src: pl.MemoryDesc
        dst: pl.MemoryDesc
        arguments = (Input("src"), Output("dst"))

        def validate(self):
            self.check_floats()

    @pl.plugin.implementation("cl:doubling:ref")
    def doubling(op, attr, device):
        yield plan("dst[i] = 2 * src[i];")

    monkeypatch.setitem(KERNELS, Doubling, ("doubling", lambda op, arrays: {"dst": 2 * arrays["src"]}))
    monkeypatch.setitem(IMPLEMENTATIONS, Doubling, [doubling])
    for engine in pl.Engine("cpu"), cpu_family:
        assert execute(pl.Primitive(pl.PrimitiveDesc(engine, Doubling(DESC, DESC)))).tolist() == list(2 * VALUES)
    assert load("re", extra="plot") is re
