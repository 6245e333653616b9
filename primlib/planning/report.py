"""The report of dispatch: each implementation's answer to a problem, and the text that shows them."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from primlib.attr import Attr
from primlib.op import Op
from primlib.runtime.profiling import PlanInfo

if TYPE_CHECKING:  # `import primlib` need not load it
    from primlib.runtime.plan import Plan

COLUMNS = 100
MAX_TENSORS_SHOWN = 12
_OTHER_FAMILY = {"cpu": "gpu", "gpu": "cpu"}
_LEAST_REMARK = 40  # the columns that a remark keeps, however long the names before it are


@dataclass(frozen=True)
class Entry:
    """One implementation's answer to a problem."""

    name: str
    status: str  # "chosen", "eligible" or "declined"
    reason: str  # why it declined; otherwise empty
    plan: PlanInfo | None = None  # describes `best_plan`
    best_plan: Plan | None = field(default=None, repr=False, compare=False)  # unless it declined
    is_generic: bool = field(default=False, repr=False, compare=False)

    @property
    def is_tuned(self) -> bool:
        return self.plan is not None and self.plan.origin == "tuned"


@dataclass(frozen=True)
class Report:
    """The answers of a problem's implementations, in the order of their priority.

    Where only a generic kernel takes the problem, or none does, `advice` has the changes that would get a fast one.
    """

    problem: str
    entries: tuple[Entry, ...]
    advice: tuple[str, ...] = ()
    title: str = field(default="", repr=False, compare=False)  # `problem` in short, with the attributes
    open_layouts: tuple[str, ...] = field(default=(), repr=False, compare=False)  # the arguments that came as "any"
    family: str = field(default="", repr=False, compare=False)  # the device's kernel family; the NumPy engine has none
    forced: str | None = field(default=None, repr=False, compare=False)  # the `impl` that the user asked for

    @property
    def chosen(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.status == "chosen"), None)

    @property
    def is_on_generic_kernel(self) -> bool:
        """Whether an OpenCL device would run the kernel that is written to take everything rather than to be fast."""
        return bool(self.family and self.chosen and self.chosen.is_generic)

    @property
    def refusals(self) -> list[Entry]:
        """The implementations that declined, but for those that this device never runs."""
        return [entry for entry in self.entries if entry.status == "declined" and not self._is_of_other_family(entry)]

    def __str__(self) -> str:
        return self.text()

    def text(self, columns: int | None = COLUMNS) -> str:
        """The problem, the choice, the other answers and the advice. With `columns` None, no line is wrapped."""
        chosen = self.chosen
        folded = [entry.name for entry in self.entries if self._is_of_other_family(entry)]
        shown = [entry for entry in self.entries if entry.name not in folded]
        shown.sort(key=lambda entry: entry is not chosen)
        width = max((len(entry.name) for entry in shown), default=0)

        lines = _wrapped("", self.title or self.problem, columns, indent=4)
        for entry in shown:
            lines += _wrapped(f"  {entry.name:{width}}  {entry.status:8}  ", self._remark(entry), columns)
        if folded:
            lines += _wrapped(f"  for {_OTHER_FAMILY[self.family].upper()}s only: ", ", ".join(folded), columns)
        for change in self.advice:
            lines += _wrapped("  try: ", change, columns)
        return "\n".join(lines)

    def _is_of_other_family(self, entry: Entry) -> bool:
        """The name of a kernel that is written for one family ends in that family, as in `cl:matmul:tiled_gpu`."""
        other = _OTHER_FAMILY.get(self.family)
        if other is None or entry.name == self.forced:  # the user wants to know why that one declines
            return False
        return entry.status == "declined" and entry.name.endswith(f"_{other}")

    def _remark(self, entry: Entry) -> str:
        if entry.status == "declined":
            return entry.reason
        parts = []
        if entry.is_generic and self.family:
            parts.append("GENERIC, so it may be slow" if entry.status == "chosen" else "generic")
        if entry.plan and (entry.is_tuned or (entry.status == "chosen" and entry.plan.label)):
            parts.append(f"plan {entry.plan if entry.is_tuned else entry.plan.label}")
        if entry.status == "chosen" and entry.best_plan and self.open_layouts:
            descs = entry.best_plan.descs
            layouts = {name: str(descs[name].fixed()).split(":", 2)[2] for name in self.open_layouts}
            parts.append(" ".join(["layouts", *_some_tensors(layouts)]))
        return "; ".join(parts)


def problem_in_short(op: Op, attr: Attr) -> str:
    """The op with its tensors, the parameters that are not at their defaults, and the attributes."""
    defaults = {each.name: each.default for each in dataclasses.fields(op)}
    parameters = {name: value for name, value in op.parameters.items() if not _is_default(value, defaults[name])}
    if attr.prologue:
        parameters["prologue"] = attr.prologue
    if attr.dynamic_scales:
        parameters["dynamic_scales"] = attr.dynamic_scales
    if attr.post_ops:
        parameters["post_ops"] = "+".join(map(_post_op_name, attr.post_ops))
    if attr.scales:
        parameters["scales"] = "+".join(attr.scales)
    if attr.zero_points:
        parameters["zero_points"] = "+".join(attr.zero_points)
    if attr.fpmath != "strict":
        parameters["fpmath"] = attr.fpmath
    return " ".join([type(op).__name__, *_some_tensors(op.descs), *_assignments(parameters)])


def _is_default(value: Any, default: Any) -> bool:
    """A default may stand for every axis: strides of (1, 1) are the default of 1."""
    if isinstance(value, tuple) and not isinstance(default, tuple):
        return all(_is_default(part, default) for part in value)
    return type(value) is type(default) and repr(value) == repr(default)


def _post_op_name(post_op: object) -> str:
    return getattr(post_op, "algorithm", None) or type(post_op).__name__.removeprefix("Post").lower()


def _assignments(values: Mapping[str, Any]) -> list[str]:
    texts = {name: f"{value:g}" if isinstance(value, float) else str(value) for name, value in values.items()}
    return [f"{name}={text}".replace(" ", "") for name, text in texts.items()]


def _some_tensors(tensors: Mapping[str, Any]) -> list[str]:
    """A concat may have thousands of tensors. The first few stand for them, with the last, which is an output."""
    words = _assignments(tensors)
    if len(words) <= MAX_TENSORS_SHOWN:
        return words
    return [*words[: MAX_TENSORS_SHOWN - 2], f"({len(words) - MAX_TENSORS_SHOWN + 1} more)", words[-1]]


def _wrapped(head: str, text: str, columns: int | None, indent: int | None = None) -> list[str]:
    """The lines of `text` after `head`. The later ones are indented, by default to the end of `head`."""
    if columns is None or not text:
        return [(head + text).rstrip()]
    margin = " " * (min(len(head), columns - _LEAST_REMARK) if indent is None else indent)
    return textwrap.wrap(text, columns, initial_indent=head, subsequent_indent=margin, break_on_hyphens=False)
