"""Problem strings, which have two forms: lists of dims such as `2x3:3x4`, and descriptors such as `ic3ih8oc4kh3`.

A descriptor is a run of keys, each followed by its value. A spatial key is a letter and then an axis (d, h or w):

    i  the input's size     k  the kernel's size     p  the padding before
    o  the output's size    s  the stride            d  the dilation, where 0 is dense
    u  the padding past the last window, which no tap reads; benchdnn lacks this key

So `ic3ih8oc4kh3` has 3 input channels, 4 output channels, an image of 8x8 and a kernel of 3x3. `oh6` is deduced.
Either form may end in `nNAME`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primlib.bench.notation.options import NUMBER, QUOTES, natural, sizes
from primlib.errors import InvalidArgument, check_float, check_int
from primlib.primitives.window import Axis

AxisSizes = dict[str, int]  # the values of one spatial axis, by their letters
DEFAULT_MB = 2
WINDOW_LETTERS = "iokspd"  # the spatial keys of an op with a sliding window
_UNPRINTED = {"s": 1, "d": 0, "u": 0}  # a key is left out when every axis has this value


@dataclass(frozen=True)
class ParsedProblem:
    """A problem string that has been read. A list of dims fills `tensors`, and a descriptor `keys` and `axes`."""

    text: str  # the problem printed again, with what was deduced
    name: str
    tensors: tuple[tuple[int, ...], ...] = ()
    keys: Mapping[str, Any] = field(default_factory=dict)  # those that are not spatial, such as mb and ic
    axes: tuple[AxisSizes, ...] = ()
    transposed: bool = False  # whether the window slides over the output, as in a deconvolution

    def spatial(self, letter: str) -> tuple[int, ...]:
        """Return each axis's value for this letter."""
        return tuple(axis[letter] for axis in self.axes)

    def image(self, letter: str, channels: str = "ic") -> tuple[int, ...]:
        """Return the dims of the input images for the letter "i", or of the output images for "o"."""
        return self.keys["mb"], self.keys[channels], *self.spatial(letter)

    @property
    def window(self) -> dict[str, Any]:
        """The keyword arguments of an op with a sliding window."""
        after = [_total_padding(axis, self.transposed) - axis["p"] + axis.get("u", 0) for axis in self.axes]
        return {
            "strides": self.spatial("s"),
            "dilation": [gap + 1 for gap in self.spatial("d")],
            "padding": list(zip(self.spatial("p"), after)),
        }


def split_name(text: str) -> tuple[str, str]:
    """Split a problem string into its body, in lower case, and its name, as it was given."""
    body, *name = re.split("[nN]", text, maxsplit=1)
    return body.lower(), "".join(name)


def parse_dims(text: str, mb: int, count: int | None) -> ParsedProblem:
    """Read the dims of `count` tensors, or of any number if that is None. A later one of lower rank gains 1s."""
    body, name = split_name(text)
    parts = body.removesuffix("_").split(":")
    if count not in (None, len(parts)) or not re.fullmatch("[0-9x:]+_?", body):
        form = ":".join(["AxBx..."] * count) if count else "AxBx...[:AxBx...]..."
        raise InvalidArgument(f"a problem of this driver has the form {form}[_nNAME]")
    first, *others = map(sizes, parts)
    if mb:
        first = (mb, *first[1:])
    others = [dims + (1,) * (len(first) - len(dims)) for dims in others]
    suffix = f"_n{name}" if name else ""
    return ParsedProblem(spell_dims(first, *others) + suffix, name.strip(QUOTES), (first, *others))


def parse_descriptor(
    text: str, mb: int, defaults: Mapping[str, Any], letters: str, transposed: bool = False
) -> ParsedProblem:
    """Read a descriptor whose spatial keys begin with `letters`.

    `defaults` has its other keys besides mb and ic, with None for a key that must be given.
    """
    if "k" in letters and not transposed:
        letters += "u"
    defaults = {"mb": DEFAULT_MB, "ic": None, **defaults}
    spatial_keys = {letter + axis: 0 for letter in letters for axis in "dhw"}
    body, name = split_name(text)
    given = _read_keys(body, defaults | spatial_keys)

    keys = {key: given.get(key, default) for key, default in defaults.items()}
    if mb:
        keys["mb"] = mb
    for key, value in keys.items():
        if value is None:
            raise InvalidArgument(f"{key} is missing")
    if "g" in given:
        check_int("g", given["g"], 1)
    axes = _read_axes(given, letters, transposed)

    changed = {key: value for key, value in keys.items() if value != defaults[key]}
    suffix = f"n{name}" if name else ""
    return ParsedProblem(_print(changed, axes, letters) + suffix, name.strip(QUOTES), (), keys, axes, transposed)


def _read_keys(text: str, known: Mapping[str, Any]) -> dict[str, Any]:
    """Read each key with its value, which is a float if its default in `known` is one."""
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


def _read_axes(given: Mapping[str, int], letters: str, transposed: bool) -> tuple[AxisSizes, ...]:
    """Gather the spatial keys into axes. The axis d alone stands for a cube, and h alone for a square."""
    axes = {}
    for name in "dhw":
        axis = {letter: given[letter + name] for letter in letters if letter + name in given}
        if _is_mentioned(axis):
            _check_complete(name, axis, needed="ik" if "k" in letters else letters)
            axes[name] = _deduce_window(name, axis, transposed) if "k" in letters else axis
    names = "".join(axes)
    if names in ("dh", "dw"):
        raise InvalidArgument(f"the axes are d and {names[1]}; give d alone for a cube, or all of d, h and w")
    if not names and "o" in letters:
        second = "k" if "k" in letters else "o"
        raise InvalidArgument(f"there is no spatial axis; give at least iw and {second}w, or ih and {second}h")
    copies = {"d": 3, "h": 2}.get(names, 1)
    return tuple(axes.values()) * copies


def _is_mentioned(axis: AxisSizes) -> bool:
    """As in benchdnn, a dilation, a padding of 0 or a stride of 1 does not by itself add an axis."""
    return any(letter != "d" and (letter, value) not in (("p", 0), ("s", 1)) for letter, value in axis.items())


def _check_complete(name: str, axis: AxisSizes, needed: str) -> None:
    for letter in needed:
        if letter not in axis:
            raise InvalidArgument(
                f"{letter}{name} is missing; each axis that is mentioned needs its own {' and '.join(needed)}"
            )


def _deduce_window(name: str, given: AxisSizes, transposed: bool) -> AxisSizes:
    """Fill in an axis's defaults, and deduce its output size from its padding, or its padding from its output size."""
    axis = {"s": 1, "d": 0, "p": 0} | given
    check_int(f"k{name}", axis["k"], 1)
    check_int(f"s{name}", axis["s"], 1)
    check_int(f"u{name}", axis.get("u", 0), 0, axis["s"] - 1)
    has_output = "o" in axis and (axis["o"] > 0 or axis["i"] == 0)  # o0 asks to deduce it, unless the input is empty
    if not has_output:
        axis["o"] = _output_size(axis, transposed)
        if axis["o"] < 1:
            raise InvalidArgument(f"o{name} comes out as {axis['o']}; the kernel must fit the padded input")
    elif "p" not in given:
        axis["p"] = _divide_toward_zero(_total_padding(axis, transposed), 2)
    return axis


def _output_size(axis: AxisSizes, transposed: bool) -> int:
    reach = _window_extent(axis) - 2 * axis["p"]
    if transposed:
        return (axis["i"] - 1) * axis["s"] + reach
    return _divide_toward_zero(axis["i"] - reach, axis["s"]) + 1


def _total_padding(axis: AxisSizes, transposed: bool) -> int:
    """Return the padding of both sides together, up to the end of the last window."""
    image_size, windows = (axis["o"], axis["i"]) if transposed else (axis["i"], axis["o"])
    return (windows - 1) * axis["s"] + _window_extent(axis) - image_size


def _window_extent(axis: AxisSizes) -> int:
    return (axis["k"] - 1) * (axis["d"] + 1) + 1


def _divide_toward_zero(numerator: int, denominator: int) -> int:
    """Divide as C does, and so as benchdnn does."""
    return numerator // denominator if numerator >= 0 else -(-numerator // denominator)


def spell_dims(*tensors: Sequence[int]) -> str:
    return ":".join("x".join(map(str, dims)) for dims in tensors)


def spell_descriptor(keys: Mapping[str, Any], **spatial: Sequence[int]) -> str:
    """Write a descriptor: `({"mb": 2, "ic": 3}, i=(8, 8), o=(4, 4))` gives mb2ic3ih8oh4. A key of None is left out."""
    axes = tuple(dict(zip(spatial, values)) for values in zip(*spatial.values()))
    return _print({key: value for key, value in keys.items() if value is not None}, axes, "".join(spatial))


def spell_window(keys: Mapping[str, Any], axes: Sequence[Axis], transposed: bool = False) -> str:
    """Write the descriptor of an op with a sliding window. A deconvolution's `axes` are those of its convolution."""
    inputs = [axis.input for axis in axes]
    outputs = [axis.output for axis in axes]
    return spell_descriptor(
        keys,
        i=outputs if transposed else inputs,
        o=inputs if transposed else outputs,
        k=[axis.kernel for axis in axes],
        s=[axis.stride for axis in axes],
        p=[axis.before for axis in axes],
        d=[axis.dilation - 1 for axis in axes],
        u=[_unread_padding(axis) for axis in axes],
    )


def _unread_padding(axis: Axis) -> int:
    last_read = axis.source(axis.output - 1, axis.kernel - 1)
    return axis.input + axis.after - 1 - last_read


def _print(keys: Mapping[str, Any], axes: tuple[AxisSizes, ...], letters: str) -> str:
    """Write keys in benchdnn's order. A negative padding has no spelling, so it is left out to be deduced again."""
    named_axes = list(zip("dhw"[3 - len(axes) :], axes))
    if all(axis == axes[0] for axis in axes):
        named_axes = named_axes[:1]
    printed = dict(keys)
    for letter in letters:
        if all(axis.get(letter, 0) == _UNPRINTED.get(letter) for axis in axes):
            continue
        for name, axis in named_axes:
            if letter in axis and axis[letter] >= 0:
                printed[letter + name] = axis[letter]
    order = dict.fromkeys(["g", "mb", "ic", "id", "ih", "iw", "oc", *printed])
    return "".join(f"{key}{printed[key]}" for key in order if key in printed)
