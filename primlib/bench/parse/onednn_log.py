"""Reading the lines that oneDNN prints under ONEDNN_VERBOSE=1, and respelling their problems for the bench tool.

After its prefix, the line of an execution has nine fields between commas, such as:

    cpu,eltwise,jit:avx2,forward_training,data:f32::blocked:ab::f0,attr-scratchpad:user,alg:eltwise_relu,8x16,0.01

They are the engine, the primitive, its kernel, the direction, the tensors, the attributes, further parameters, the
problem, and the milliseconds.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlib.bench.notation.options import TYPES
from primlib.bench.notation.spelling import spell_options
from primlib.errors import InvalidArgument

# Newer versions put their format's number and the word "primitive" in the prefix, and a time stamp is optional.
_PREFIX = r"(?:onednn|dnnl)_verbose,(?:v[0-9]+,)?(?:[0-9.]+,)?(?:primitive,)?"
EXECUTION = re.compile(_PREFIX + r"exec(?::\w+)?,(?P<fields>.*)")
THREADS = re.compile(_PREFIX + r"info,cpu,runtime:\w+,nthr:(?P<count>[0-9]{1,6})")
# Before version 3.6, a tensor's type follows an underscore, and before 3.1 there is no field for the strides.
_TENSOR = re.compile(
    rf"(?:(?P<role>\w+?)[:_])?(?P<dtype>{'|'.join(TYPES)}|undef):(?P<properties>\w*):(?P<kind>\w*):(?P<tag>\w*)"
    r"(?::(?P<strides>[0-9x]*)(?=:))?:(?P<flags>\S*)"
)
_DRIVER_NAMES = {
    "convolution": "conv",
    "deconvolution": "deconv",
    "inner_product": "ip",
    "pooling": "pool",
    "batch_normalization": "bnorm",
    "group_normalization": "gnorm",
    "layer_normalization": "lnorm",
    "zero_pad": "zeropad",
}
_DIRECTIONS = {
    "forward_training": "FWD_D",
    "forward_inference": "FWD_I",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}
_DYNAMIC_POLICIES = {"dynamic_mx": "mx", "dynamic_fp": "dynamic_fp"}  # benchdnn's name for each mode of scales
_PARAMETERS = ("alg", "alpha", "beta", "axis", "group", "p", "eps", "flags", "runtime_dims_masks", "runtime-dim-mask")


class LoggedTensor(NamedTuple):
    role: str  # such as "src" or "wei"; a gradient has the role of its tensor
    dtype: str
    tag: str  # the layout that the tensor had
    asked_tag: str  # "any" if the application left the layout to oneDNN
    strides: str  # empty if the tensor is dense
    flags: str


@dataclass(frozen=True)
class LoggedProblem:
    """The fields of a line that say what was computed, and where."""

    engine: str
    primitive: str
    direction: str
    tensors: str
    attributes: str
    parameters: str
    problem: str

    @property
    def driver_name(self) -> str:
        return _DRIVER_NAMES.get(self.primitive, self.primitive)

    def options(self) -> list[str]:
        """Return the options that give this problem to its driver, or raise InvalidArgument."""
        tensors = [tensor for tensor in map(_read_tensor, self.tensors.split()) if tensor.dtype != "undef"]
        options = spell_options(dir=_DIRECTIONS.get(self.direction), **_tensor_options(self.driver_name, tensors))
        for name, value in _pairs(self.parameters):
            if self.driver_name == "sdpa":
                options += [f"--mask={value}"] if name == "msk" else []
            elif name in _PARAMETERS:
                options.append(f"--{name}={value}")
        return options + [_attribute_option(name, value) for name, value in _pairs(self.attributes)]


def read_execution(text: str) -> tuple[LoggedProblem, float] | None:
    """Return the problem and the milliseconds in the fields of an execution, or None if they are damaged."""
    fields = text.split(",")
    if len(fields) != 9 or not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?(e-[0-9]{1,2}|e\+0[0-9])?", fields[-1]):
        return None
    engine, primitive, _, *others, ms = fields
    logged = LoggedProblem(engine, primitive, *others)
    if not re.fullmatch(r"\w+", primitive) or not re.fullmatch(r"\w[\w:.+-]*", logged.problem):
        return None
    return logged, float(ms)


def _pairs(field: str) -> list[tuple[str, str]]:
    """Split a field such as `alg:eltwise_relu alpha:0` into names and values."""
    parts = (word.partition(":") for word in field.split())
    return [(name, value) for name, _, value in parts]


def _read_tensor(text: str) -> LoggedTensor:
    match = _TENSOR.fullmatch(text)
    if not match or match["kind"] == "sparse":
        raise InvalidArgument(f"the tensor {text!r:.80} has no spelling here")
    role = (match["role"] or "data").removeprefix("diff_")
    is_opaque = match["kind"] != "blocked"
    tag = "any" if is_opaque else match["tag"]
    asked_tag = "any" if "a" in match["properties"] else tag
    is_strided = asked_tag != "any" and tag.islower()
    strides = match["strides"] if is_strided and match["strides"] else ""
    return LoggedTensor(role, match["dtype"], tag, asked_tag, strides, match["flags"])


def _tensor_options(driver: str, tensors: Sequence[LoggedTensor]) -> dict[str, object]:
    """Return the driver's options for the types and layouts of these tensors."""
    if not tensors:
        raise InvalidArgument("the line names no tensor")
    by_role = {tensor.role: tensor for tensor in reversed(tensors)}
    src = tensors[0]
    dst = by_role.get("dst", src)
    types = {"sdt": src.dtype, "ddt": dst.dtype}
    match driver:
        case "conv" | "deconv" | "ip" | "matmul":
            return _product_options(driver, src, by_role.get("wei", src), by_role.get("bia"), dst)
        case "reorder":
            return {**types, "stag": src.tag, "dtag": dst.tag, "strides": [src.strides, dst.strides]}
        case "softmax" | "reduction":
            return {**types, "stag": src.tag, "dtag": dst.asked_tag}
        case "resampling":
            return {**types, "tag": src.tag}
        case "pool":
            return {"dt": [src.dtype, dst.dtype], "tag": src.tag}
        case "gnorm":
            return {"dt": [src.dtype, dst.dtype], "tag": [src.tag, dst.tag]}
        case "lnorm":
            weights = by_role.get("scale") or by_role.get("shift")
            return {"dt": [src.dtype, dst.dtype], "tag": [src.tag, dst.tag], "ss_dt": weights and weights.dtype}
        case "prelu":
            weights = by_role.get("wei", src)
            return {"sdt": [src.dtype, weights.dtype], "stag": [src.tag, weights.asked_tag]}
        case "binary" | "sum" | "concat":
            return _source_options(driver, [tensor for tensor in tensors if tensor.role == "src"], dst)
        case "sdpa":
            four = [by_role.get(role, src) for role in ("query", "key", "val", "dst")]
            tags = {f"{letter}tag": tensor.tag for letter, tensor in zip("qkvd", four)}
            mask = by_role.get("msk")
            return {"dt": [tensor.dtype for tensor in four], **tags, "mdt": mask and mask.dtype}
    return {"dt": src.dtype, "tag": src.tag}


def _product_options(
    driver: str, src: LoggedTensor, weights: LoggedTensor, bias: LoggedTensor | None, dst: LoggedTensor
) -> dict[str, object]:
    """Weights in one of oneDNN's blocked layouts were packed for its kernel, so primlib may pack them for its own."""
    options: dict[str, object] = {
        "dt": [src.dtype, weights.dtype, dst.dtype],
        "bia-dt": bias.dtype if bias else None,
        "stag": src.asked_tag,
        "wtag": weights.asked_tag if weights.tag.islower() else "any",
        "dtag": dst.asked_tag,
    }
    if driver in ("conv", "matmul"):
        options["strides"] = [src.strides, weights.strides, dst.strides]
    if bias and (mask := re.search("_mask([0-9]+)", bias.flags)):
        options["bia_mask"] = mask[1]
    return options


def _source_options(driver: str, sources: list[LoggedTensor], dst: LoggedTensor) -> dict[str, object]:
    if driver == "binary":
        sources = sources[:2]  # a third is the condition of a select
    types = [source.dtype for source in sources]
    tags = [source.tag for source in sources]
    return {"sdt": types[:1] if driver == "concat" else types, "ddt": dst.dtype, "stag": tags, "dtag": dst.tag}


def _attribute_option(name: str, value: str) -> str:
    if name in ("attr-scales", "attr-zero-points"):
        value = "+".join(map(_quant_link, value.split("+")))
    elif name == "attr-post-ops":
        value = re.sub(r"binary_select:(\w+):([0-9]+)[^+]*", r"select:\1.\2", value)
    elif name == "attr-dropout":  # the log has no probability, and says "undef" first if there is no mask
        value = "0.5:0:undef" if value.startswith("undef") else "0.5"
    elif name == "attr-acc":
        name = "attr-acc-mode"
    elif not name.startswith("attr-"):
        raise InvalidArgument(f"the attribute {name!r:.40} has no spelling here")
    return f"--{name}={value}"


def _quant_link(link: str) -> str:
    """Respell ARGUMENT:MASK[:TYPE[:GROUPS]][:MODE]. A log has no values, so a single scale or zero point becomes 2."""
    argument, *fields = [field for field in link.split(":") if field not in ("", "host_scalar")] or [""]
    if fields and fields[-1] in _DYNAMIC_POLICIES:
        fields = [_DYNAMIC_POLICIES[fields[-1]], *fields[1:-1]]
    elif fields[:1] == ["0"]:
        fields.insert(1, "2")
    return ":".join([argument, *fields])
