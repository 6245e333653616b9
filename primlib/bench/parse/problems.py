"""Problem strings: descriptors such as `ic3ih8oc4kh3`, and dims such as `2x3:3x4`.

A window's axis has one key that benchdnn lacks: `u`, the padding past the last window, which no tap reads.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primlib.bench.parse.options import NUMBER, QUOTES, natural, sizes
from primlib.errors import InvalidArgument, check_float, check_int
from primlib.primitives.window import Axis

Sizes = dict[str, int]  # of one axis, by the first letter of its keys
DEFAULT_MB = 2


@dataclass(frozen=True)
class Problem:
    text: str  # printed again, with what was deduced
    name: str
    tensors: tuple[tuple[int, ...], ...] = ()  # of the dims form
    keys: Mapping[str, Any] = field(default_factory=dict)  # of a descriptor, without its axes
    axes: tuple[Sizes, ...] = ()
    transposed: bool = False  # the window slides over the output, as in a deconvolution

    def spatial(self, letter: str) -> tuple[int, ...]:
        return tuple(axis[letter] for axis in self.axes)

    def image(self, letter: str, channels: str = "ic") -> tuple[int, ...]:
        """The dims of a batch of images, with the spatial sizes of `letter`."""
        return self.keys["mb"], self.keys[channels], *self.spatial(letter)

    @property
    def window(self) -> dict[str, Any]:
        """The keyword arguments of an op with a sliding window."""
        after = [_padding(axis, self.transposed) - axis["p"] + axis.get("u", 0) for axis in self.axes]
        return {
            "strides": self.spatial("s"),
            "dilation": [gap + 1 for gap in self.spatial("d")],
            "padding": list(zip(self.spatial("p"), after)),
        }


def split_name(text: str) -> tuple[str, str]:
    """The problem in lower case, and its name as it was given."""
    body, *name = re.split("[nN]", text, maxsplit=1)
    return body.lower(), "".join(name)


def parse_dims(text: str, mb: int, count: int | None) -> Problem:
    """`count` tensors, or any number. A later one with fewer dims gains trailing 1s."""
    body, name = split_name(text)
    parts = body.removesuffix("_").split(":")
    if count not in (None, len(parts)) or not re.fullmatch("[0-9x:]+_?", body):
        form = ":".join(["AxBx..."] * count) if count else "AxBx...[:AxBx...]..."
        raise InvalidArgument(f"a problem of this driver has the form {form}[_nNAME]")
    first, *others = map(sizes, parts)
    tensors = ((mb or first[0], *first[1:]), *(dims + (1,) * (len(first) - len(dims)) for dims in others))
    return Problem(spell_dims(*tensors) + (f"_n{name}" if name else ""), name.strip(QUOTES), tensors)


def parse_descriptor(
    text: str, mb: int, defaults: Mapping[str, Any], letters: str, transposed: bool = False
) -> Problem:
    """`defaults` are the keys besides mb and ic, with None for a required one. `letters` begin the axes' keys."""
    letters += "u" * ("k" in letters and not transposed)
    defaults = {"mb": DEFAULT_MB, "ic": None, **defaults}
    body, name = split_name(text)
    given = _read_keys(body, defaults | {letter + axis: 0 for letter in letters for axis in "dhw"})
    keys = {key: given.get(key, default) for key, default in defaults.items()} | ({"mb": mb} if mb else {})
    for key, value in keys.items():
        if value is None:
            raise InvalidArgument(f"{key} is missing")
    if "g" in given:
        check_int("g", given["g"], 1)
    mentioned = {axis: {key: given[key + axis] for key in letters if key + axis in given} for axis in "dhw"}
    axes = _copy_axes({axis: _deduce(axis, found, letters, transposed) for axis, found in mentioned.items() if found})
    if not axes and "o" in letters:
        second = "k" if "k" in letters else "o"
        raise InvalidArgument(f"there is no spatial axis; give at least iw and {second}w, or ih and {second}h")
    printed = _print({key: value for key, value in keys.items() if value != defaults[key]}, axes, letters)
    return Problem(printed + (f"n{name}" if name else ""), name.strip(QUOTES), (), keys, axes, transposed)


def spell_dims(*tensors: Sequence[int]) -> str:
    return ":".join("x".join(map(str, dims)) for dims in tensors)


def spell_descriptor(keys: Mapping[str, Any], **spatial: Sequence[int]) -> str:
    """For example `spell_descriptor({"mb": 2, "ic": 3}, i=(8, 8), o=(4, 4))`. A key that is None is left out."""
    axes = tuple(dict(zip(spatial, sizes)) for sizes in zip(*spatial.values()))
    return _print({key: value for key, value in keys.items() if value is not None}, axes, "".join(spatial))


def spell_window(keys: Mapping[str, Any], axes: Sequence[Axis], transposed: bool = False) -> str:
    """The descriptor of an op with a sliding window. For a deconvolution, `axes` are those of the convolution."""
    outer = [axis.input for axis in axes], [axis.output for axis in axes]
    return spell_descriptor(
        keys,
        **dict(zip("io", reversed(outer) if transposed else outer)),
        k=[axis.kernel for axis in axes],
        s=[axis.stride for axis in axes],
        p=[axis.before for axis in axes],
        d=[axis.dilation - 1 for axis in axes],
        u=[axis.input + axis.after - 1 - axis.source(axis.output - 1, axis.kernel - 1) for axis in axes],
    )


def _read_keys(text: str, known: Mapping[str, Any]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    while text:
        match = re.match(f"([a-z]+)({NUMBER})_?", text)
        if not match or match[1] not in known:
            raise InvalidArgument(f"cannot read {text[:20]!r}; a key with a value must come here: {', '.join(known)}")
        key, value = match.groups()
        if value.startswith("-"):
            raise InvalidArgument(f"{key} is {value}; values cannot be negative")
        given[key] = float(value) if isinstance(known[key], float) else natural(value)
        check_float(key, given[key])
        text = text[match.end() :]
    return given


def _deduce(name: str, given: Sizes, letters: str, transposed: bool) -> Sizes:
    needed = "ik" if "k" in letters else letters
    for letter in needed:
        if letter not in given:
            raise InvalidArgument(
                f"{letter}{name} is missing; each axis that is mentioned needs its own {' and '.join(needed)}"
            )
    if "k" not in letters:
        return given
    axis = {"s": 1, "d": 0, "p": 0} | given
    for letter in "ks":
        check_int(letter + name, axis[letter], 1)
    check_int("u" + name, axis.get("u", 0), 0, axis["s"] - 1)
    if not axis.get("o") and (axis["i"] or "o" not in axis):
        reach = _extent(axis) - 2 * axis["p"]
        axis["o"] = (axis["i"] - 1) * axis["s"] + reach if transposed else _truncate(axis["i"] - reach, axis["s"]) + 1
        if axis["o"] < 1:
            raise InvalidArgument(f"o{name} comes out as {axis['o']}; the kernel must fit the padded input")
    elif "p" not in given:
        axis["p"] = _truncate(_padding(axis, transposed), 2)
    return axis


def _padding(axis: Sizes, transposed: bool) -> int:
    """On both sides together, up to the end of the last window."""
    covered, windows = (axis["o"], axis["i"]) if transposed else (axis["i"], axis["o"])
    return (windows - 1) * axis["s"] + _extent(axis) - covered


def _extent(axis: Sizes) -> int:
    return (axis["k"] - 1) * (axis["d"] + 1) + 1


def _truncate(numerator: int, denominator: int) -> int:
    return numerator // denominator if numerator >= 0 else -(-numerator // denominator)


def _copy_axes(axes: dict[str, Sizes]) -> tuple[Sizes, ...]:
    names = "".join(axes)
    if names in ("dh", "dw"):
        raise InvalidArgument(f"the axes are d and {names[1]}; give d alone for a cube, or all of d, h and w")
    return tuple(axes.values()) * {"d": 3, "h": 2}.get(names, 1)


def _print(keys: Mapping[str, Any], axes: tuple[Sizes, ...], letters: str) -> str:
    """In benchdnn's order. A padding that came out negative cannot be spelled, and is deduced again."""
    named = list(zip("dhw"[3 - len(axes) :], axes))
    if all(axis == axes[0] for axis in axes):
        named = named[:1]
    pairs = dict(keys)
    for letter in letters:
        if any(axis.get(letter, 0) != {"s": 1, "d": 0, "u": 0}.get(letter) for axis in axes):
            pairs |= {letter + name: axis[letter] for name, axis in named if axis.get(letter, -1) >= 0}
    order = dict.fromkeys(["g", "mb", "ic", "id", "ih", "iw", "oc", *pairs])
    return "".join(f"{key}{pairs[key]}" for key in order if key in pairs)
