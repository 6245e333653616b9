"""The names with which a plug-in adds OpenCL implementations. The built-in kernels are written with the same ones."""

from __future__ import annotations

import functools
import hashlib
import re
import sys
from collections.abc import Callable, Collection, Iterator

from primlib.attr import Attr
from primlib.cl import registry
from primlib.cl.codegen import plugin_errors
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.templates import TEMPLATES
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, lanes, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.errors import InvalidArgument, check_type
from primlib.op import Op
from primlib.planning.implementation import Implementation, Planner
from primlib.planning.require import Declined, require, require_layouts, require_types, resolve_layouts

__all__ = [
    "Bound",
    "Declined",
    "Device",
    "Epilogue",
    "Launch",
    "Plan",
    "Tensor",
    "Walk",
    "implementation",
    "lanes",
    "register",
    "require",
    "require_layouts",
    "require_types",
    "resolve_layouts",
    "template",
    "unravel",
    "var",
]


def implementation(name: str, takes: Collection[str] = ()) -> Callable[[Planner], Implementation]:
    """A decorator that names a planner. It is shown a problem with a feature, such as "f64", only if it `takes` that.

    A name that ends in ":ref" makes it generic, and then it takes "f64", "int4", "fp4" and "semiring" unasked.
    """
    is_generic = isinstance(name, str) and name.endswith(":ref")

    def decorate(planner: Planner) -> Implementation:
        return Implementation(name, functools.partial(_plans, name, planner), takes, is_generic=is_generic)

    return decorate


def _plans(name: str, planner: Planner, op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
    """A plug-in's plans. It is shown each size of a problem with run-time dims as a problem of its own."""
    with plugin_errors.in_planner(name, planner):
        for plan in planner(op.fixed(), attr.fixed(), device):
            yield check_type("what it yields", plan, Plan)


def register(kind: type[Op]) -> Callable[[Implementation], Implementation]:
    """A decorator, above `@implementation(name)`, that makes dispatch ask it first about ops of the class `kind`."""
    if not (isinstance(kind, type) and issubclass(kind, Op)):
        raise InvalidArgument(f"kind is {kind!r}; it must be an op's class, such as primlib.LrnForward")

    def plug(planner: Implementation) -> Implementation:
        name = check_type("what register decorates", planner, Implementation).name
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w:.-]*", name) or name == "all":
            raise InvalidArgument(
                f"name is {name!r}; it must be letters, digits and _:.- as in 'my:lrn', but not 'all'"
            )
        registry.plug(kind, planner)
        return planner

    return plug


def template(name: str, text: str) -> str:
    """Make the Mako `text`, a kernel's body, known. The result is what a `Launch` takes as its template."""
    if not (check_type("name", name, str).isidentifier() and name.isascii()):
        raise InvalidArgument(f"name is {name!r}; it must be an identifier of C")
    digest = hashlib.sha256(check_type("text", text, str).encode()).hexdigest()[:8]
    uri = f"plugin/{name}_{digest}.cl.mako"
    caller = sys._getframe(1)
    origin = plugin_errors.TemplateOrigin(text, caller.f_code.co_filename, caller.f_lineno)
    with plugin_errors.in_parser(origin):
        TEMPLATES.put_string(uri, text)
    plugin_errors.ORIGINS[f"plugin_{name}_{digest}"] = origin
    return uri
