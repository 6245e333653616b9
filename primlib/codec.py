"""Problems as JSON data: ops, attributes, descriptors, sizes, semirings and formulas.

`encode` and `decode` lose nothing, so the encoded form can be stored, or be the key of a cache. A number, a string and
None stand for themselves, a sequence becomes a list, and anything else becomes `{its kind: its parts}`:

    encode(PostBinary("add", MemoryDesc((2, 3), "f16", "ba")))
    {"PostBinary": {"algorithm": "add", "desc": {"desc": [[2, 3], "f16", {"layout": "ba"}]}, "condition": None}}

Decoding runs nothing from the data. It builds only the classes that its caller offers, through their usual checks.
`problem_key` is a shorter form for the tuning file, which leaves out what does not affect speed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from primlib.attr import Attr, FusedDropout, PostBinary, PostEltwise, PostFormula, PostPrelu, PostSum, Prologue, Quant
from primlib.dims import SymbolicSize, size_from_json, size_to_json
from primlib.errors import Error, InvalidArgument, check_type
from primlib.expr import Expr
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.post_ops import PostBinaryByGroup
from primlib.quant import Transposed
from primlib.semiring import SEMIRINGS, Semiring, check_semiring
from primlib.tags import LETTERS

_ALWAYS_KNOWN = (
    Attr,
    FusedDropout,
    PostBinary,
    PostBinaryByGroup,
    PostEltwise,
    PostPrelu,
    PostSum,
    Quant,
    Transposed,
    Semiring,
)
_CLASSES: dict[str, type] = {kind.__name__: kind for kind in _ALWAYS_KNOWN}


def encode(item: Any, layouts: bool = True) -> Any:
    """Return `item` as data for `json.dumps`. Without `layouts`, a descriptor keeps only its dims and its type."""
    if item is None or isinstance(item, (int, float, str)):
        return item
    if isinstance(item, (tuple, list)):
        return [encode(part, layouts) for part in item]
    if isinstance(item, Mapping):
        return {"mapping": {name: encode(part, layouts) for name, part in item.items()}}
    if isinstance(item, SymbolicSize):
        return {"size": size_to_json(item)}
    if isinstance(item, MemoryDesc):
        return {"desc": _encode_desc(item, layouts)}
    if isinstance(item, Expr):
        return {"formula": item.to_json()}
    if _is_built_in_semiring(item):
        return {"semiring": item.name}
    name = type(item).__name__
    if not (dataclasses.is_dataclass(item) and type(item).__module__.startswith("primlib.")):
        raise InvalidArgument(f"{name} is not primlib's own class of that name; it cannot be saved")
    return {name: _encode_fields(item, layouts)}


def _is_built_in_semiring(item: Any) -> bool:
    return isinstance(item, Semiring) and SEMIRINGS.get(item.name) is item


def _encode_fields(item: Any, layouts: bool) -> dict[str, Any]:
    parts = {}
    for field in dataclasses.fields(item):
        if field.init and field.compare:
            value = getattr(item, field.name)
            if value == field.default and field.metadata.get("saved_only_if_set"):
                continue
            parts[field.name] = value.name if _is_built_in_semiring(value) else encode(value, layouts)
    # A workspace is no argument of the constructor, but a backward op may have taken its layout from the hint.
    if layouts and isinstance(item, Op) and "workspace" in item.descs:
        parts["workspace"] = encode(item.descs["workspace"])
    return parts


def _encode_desc(desc: MemoryDesc, layouts: bool) -> list[Any]:
    """Return the dims and the type, and then whatever sets the descriptor apart from a plain row-major one."""
    plain = [[size_to_json(size) for size in desc.dims], desc.dtype]
    if not layouts:
        return plain
    extras: dict[str, Any] = {}
    if desc.packing:
        extras["packing"] = encode(desc.packing)
    elif desc.spelling is None:
        extras["strides"] = [size_to_json(stride) for stride in desc.strides]
    elif desc.spelling != LETTERS[: desc.ndim]:
        extras["layout"] = desc.spelling
    if desc.varying:
        extras["varying"] = [[dim, size_to_json(size)] for dim, size in desc.varying.items()]
    return [*plain, extras] if extras else plain


def decode(data: Any, *namespaces: object) -> Any:
    """Return what `encode` gave this data for.

    The classes of ops and of packings are looked up by name in the `namespaces`, as in `decode(data, primlib)`.
    """
    try:
        return _decode(data, namespaces)
    except Error:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InvalidArgument(f"data is not an encoded problem: {error!r}") from None


def _decode(data: Any, namespaces: Sequence[object]) -> Any:
    if isinstance(data, list):
        return tuple(_decode(part, namespaces) for part in data)
    if not isinstance(data, dict):
        return data
    ((kind, parts),) = data.items()
    if kind == "size":
        return size_from_json(parts)
    if kind == "desc":
        return _decode_desc(check_type("desc", parts, list), namespaces)
    if kind == "formula":
        return Expr.from_json(parts)
    if kind == "semiring":
        return check_semiring(parts)
    arguments = {name: _decode(part, namespaces) for name, part in parts.items()}
    if kind == "mapping":
        return arguments
    if kind == "PostFormula":
        return PostFormula(arguments["formula"], **dict(arguments["descs"]))
    if kind == "Prologue":
        step = arguments.pop("step")
        return Prologue(step.formula, **arguments, **dict(step.descs))
    if kind in _CLASSES:
        return _CLASSES[kind](**arguments)
    workspace = arguments.pop("workspace", None)
    op = _find_class(kind, namespaces, _is_op, "operations")(**arguments)
    if workspace is None:
        return op
    if op.descs["workspace"].dtype != workspace.dtype:
        raise InvalidArgument(f"workspace is {workspace}; it must be {op.descs['workspace'].dtype}")
    return op.with_tensors({"workspace": workspace})


def _decode_desc(parts: list[Any], namespaces: Sequence[object]) -> MemoryDesc:
    dims, dtype, *rest = parts
    extras = rest[0] if rest else {}
    strides = _decode_sizes(extras["strides"]) if "strides" in extras else None
    desc = MemoryDesc(_decode_sizes(dims), dtype, extras.get("layout"), strides)
    if "packing" in extras:
        ((kind, fields),) = extras["packing"].items()
        arguments = {name: _decode(part, namespaces) for name, part in fields.items()}
        desc = desc.packed(_find_class(kind, namespaces, _is_packing, "packings")(**arguments))
    return desc.with_varying({dim: size_from_json(size) for dim, size in extras.get("varying", ())})


def _decode_sizes(data: Any) -> list[Any]:
    return [size_from_json(size) for size in check_type("dims", data, list)]


def _is_op(kind: type) -> bool:
    return issubclass(kind, Op)


def _is_packing(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) and hasattr(kind, "storage") and hasattr(kind, "transform")


def _find_class(name: str, namespaces: Sequence[object], is_allowed: Callable[[type], bool], what: str) -> Any:
    if name[:1].isupper():  # any other name could be a module, which would load
        for namespace in namespaces:
            found = getattr(namespace, name, None)
            if isinstance(found, type) and is_allowed(found):
                return found
    raise InvalidArgument(f"{name!r} is not one of primlib's {what}")


def problem_key(op: Op, attr: Attr) -> str:
    """Return the text under which a tuning file holds a problem. It must stay the same from release to release.

    Problems that run equally fast may share it: every formula is written as "expression", and varying dims are not
    marked. So it must not key a cache of kernels. Parameters at their defaults are left out, so that a release which
    adds a parameter still finds its entries.
    """
    return f"{_summary(op)} {_summary(attr)}"


def _summary(item: Any) -> str:
    if isinstance(item, MemoryDesc):
        return f"{'x'.join(map(str, item.dims))}:{item.dtype}:{_layout_summary(item)}"
    if isinstance(item, Expr):
        return "expression"
    if isinstance(item, Mapping):
        entries = [f"{name}={_summary(part)}" for name, part in sorted(item.items())]
        return "{" + ",".join(entries) + "}"
    if isinstance(item, tuple):
        return "(" + ",".join(map(_summary, item)) + ")"
    if dataclasses.is_dataclass(item):
        return type(item).__name__ + _summary(_fields_not_at_default(item))
    return str(item)


def _layout_summary(desc: MemoryDesc) -> str:
    if desc.is_any:
        return "any"
    if desc.packing:
        return str(desc.packing)
    return ".".join(f"{digit.dim}_{digit.size}_{digit.stride}" for digit in desc.digits)


def _fields_not_at_default(item: Any) -> dict[str, Any]:
    given = {}
    for field in dataclasses.fields(item):
        value = getattr(item, field.name)
        if field.init and value != field.default and value != {}:
            given[field.name] = value
    return given
