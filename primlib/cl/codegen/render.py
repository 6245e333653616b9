"""From a launch to OpenCL C."""

from __future__ import annotations

import functools
import re
from itertools import takewhile

from primlib.cl.codegen.emitter import STORAGE, Emitter
from primlib.cl.codegen.templates import TEMPLATES
from primlib.cl.codegen.tidy import indented, simplified
from primlib.cl.plan import Launch


def kernel_name(launch: Launch) -> str:
    """The template's folder and file, as in `gemm_gpu_fma`."""
    path = launch.template.removesuffix(".cl.mako").removeprefix("cores/")
    return "_".join(path.split("/")[-2:])


def render(launch: Launch, aligned: bool) -> str:
    """The comment with which a template starts becomes the source's header. A plug-in's text is only indented."""
    io = Emitter(aligned, functools.partial(_conversion, launch.real), launch.real)
    tensors = {tensor.name: tensor for tensor in launch.tensors}
    template = TEMPLATES.get_template(launch.template)
    body = template.render(plan=launch.plan, io=io, **tensors)
    spaces = {name: "global" if tensor.writes else "global const" for name, tensor in tensors.items()}
    restrict = {name: "" if launch.in_place or name in launch.ordered else "restrict " for name in tensors}
    parameters = [f"{space} char *{restrict[name]}{name}_buffer, ulong {name}_offset" for name, space in spaces.items()]
    source = TEMPLATES.get_template("codegen/kernel.cl.mako").render(
        header=[*_leading_comment(template.source), *io.header_lines],
        launch=launch,
        io=io,
        name=kernel_name(launch),
        group=", ".join(map(str, (*launch.group, 1, 1)[:3])),
        parameters=parameters + [f"index_t {name}" for name in launch.scalars],
        pointers=[(name, f"{spaces[name]} {io.storage(tensor)} *") for name, tensor in tensors.items()],
        body=body,
        real_widths=sorted(set(re.findall(r"\breal(\d*)\b", " ".join([body, *io.functions.values()])))),
    )
    return indented(source) if launch.template.startswith("plugin/") else simplified(source)


def _leading_comment(text: str) -> list[str]:
    lines = takewhile(lambda line: line.startswith("##"), text.splitlines())
    return [line.removeprefix("##").removeprefix(" ") for line in lines]


def _conversion(real: str, direction: str, dtype: str, width: int) -> str:
    template = TEMPLATES.get_template("codegen/convert.cl.mako").get_def(direction)
    return template.render(dtype, STORAGE.get(dtype), width if width > 1 else "", real).strip()
