"""Turns a launch into OpenCL C: its template gives the kernel's body, and kernel.cl.mako the function around it."""

from __future__ import annotations

import functools
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from primlib.cl.codegen import plugin_errors
from primlib.cl.codegen.emitter import STORAGE, Emitter
from primlib.cl.codegen.printer import vector
from primlib.cl.codegen.templates import TEMPLATES
from primlib.cl.codegen.tidy import indented, simplified
from primlib.cl.plan import Launch, Tensor

MAX_KEYED_SOURCES = 512


class HelperSpec(NamedTuple):
    """Which variant of a helper function a def of convert.cl.mako is to print."""

    name: str  # of the C function, such as `f16_to_float8`
    dtype: str  # the elements' type; for `fast`, the operation
    width: int
    real: str  # the C type that the kernel computes in

    @property
    def suffix(self) -> str:
        """What follows a type's name in C: the width, or nothing for a scalar."""
        return vector("", self.width)

    @property
    def storage(self) -> str:
        """The C type of one element in memory."""
        return STORAGE[self.dtype]


def kernel_name(launch: Launch) -> str:
    """The kernel is named after its template's folder and file, as in `gemm_gpu_fma`."""
    path = launch.template.removesuffix(".cl.mako").removeprefix("cores/")
    return "_".join(path.split("/")[-2:])


def render(launch: Launch, aligned: bool) -> str:
    """The source of the launch's kernel. With `aligned`, it assumes that each tensor starts at a multiple of 64 bytes.

    The source opens with the template's leading `##` comment, and then with what the template gave to `io.header`.
    A launch with a `source_key` takes the source of an earlier one with that key, so a new size is not rendered again.
    """
    if launch.source_key is None:
        return _render(launch, aligned)
    tensors = tuple((own.name, own.desc.dtype, own.writes, own.streams) for own in launch.tensors)
    frame = tensors, tuple(launch.scalars), launch.index_type, launch.group, launch.in_place, launch.ordered
    return _render_once(_KeyedLaunch((launch.template, launch.source_key, frame), launch), aligned)


@dataclass(frozen=True)
class _KeyedLaunch:
    """A launch that compares and hashes as its key."""

    key: Hashable
    launch: Launch = field(compare=False)


@functools.lru_cache(MAX_KEYED_SOURCES)
def _render_once(keyed: _KeyedLaunch, aligned: bool) -> str:
    return _render(keyed.launch, aligned)


def _render(launch: Launch, aligned: bool) -> str:
    io = Emitter(aligned, functools.partial(_helper_source, launch.real), launch.real)
    tensors = {tensor.name: tensor for tensor in launch.tensors}
    template = TEMPLATES.get_template(launch.template)
    with plugin_errors.in_template(kernel_name(launch), template):
        body = template.render(plan=launch.plan, io=io, **tensors)

    parameters = [_tensor_parameters(launch, tensor) for tensor in tensors.values()]
    parameters += [f"index_t {name}" for name in launch.scalars]
    source = TEMPLATES.get_template("codegen/kernel.cl.mako").render(
        header=[*_leading_comment(template.source), *io.header_lines],
        launch=launch,
        real_widths=_real_widths(body, *io.functions.values()),
        functions=io.functions.values(),
        group=", ".join(map(str, (*launch.group, 1, 1)[:3])),
        attributes=io.attributes,
        name=kernel_name(launch),
        parameters=parameters,
        pointer_types={name: f"{_address_space(tensor)} {io.storage(tensor)} *" for name, tensor in tensors.items()},
        body=body,
    )
    is_plugin = launch.template.startswith("plugin/")  # its author's text is kept as written
    return indented(source) if is_plugin else simplified(source)


def _address_space(tensor: Tensor) -> str:
    return "global" if tensor.writes else "global const"


def _tensor_parameters(launch: Launch, tensor: Tensor) -> str:
    restrict = "" if launch.in_place or tensor.name in launch.ordered else "restrict "
    return f"{_address_space(tensor)} char *{restrict}{tensor.name}_buffer, ulong {tensor.name}_offset"


def _leading_comment(text: str) -> list[str]:
    lines = takewhile(lambda line: line.startswith("##"), text.splitlines())
    return [line.removeprefix("##").removeprefix(" ") for line in lines]


def _real_widths(*texts: str) -> list[str]:
    """The suffixes of the types `real`, `real2`, `real4`... that the texts use, each of which needs a typedef."""
    return sorted(set(re.findall(r"\breal(\d*)\b", " ".join(texts))))


def _helper_source(real: str, function: str, dtype: str, width: int) -> str:
    spec = HelperSpec(vector(f"{dtype}_{function}", width), dtype, width, real)
    return TEMPLATES.get_template("codegen/convert.cl.mako").get_def(function).render(spec).strip()
