"""The report of dispatch: each implementation's answer to a problem, and the text that shows them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from primlib.runtime.profiling import PlanInfo

if TYPE_CHECKING:  # `import primlib` need not load it
    from primlib.runtime.plan import Plan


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
    """The answers of a problem's implementations, in the order of their priority."""

    problem: str
    entries: tuple[Entry, ...]

    def __str__(self) -> str:
        width = max((len(entry.name) for entry in self.entries), default=0)
        lines = [self.problem]
        for entry in self.entries:
            remark = entry.plan if entry.is_tuned else entry.reason
            lines.append(f"  {entry.name:{width}}  {entry.status:8}  {remark}".rstrip())
        return "\n".join(lines)
