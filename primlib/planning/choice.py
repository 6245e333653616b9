"""What dispatch has decided for a problem, as plain data, and the cache that a back end may keep it in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from primlib.attr import Attr
from primlib.op import Descs, Op
from primlib.runtime.backend import Executable
from primlib.runtime.profiling import PlanInfo

if TYPE_CHECKING:  # `import primlib` need not load it
    from primlib.runtime.plan import LaunchFormulas, Plan


class Question(NamedTuple):
    """A problem with integer dims, and what the caller and the tuning file wish of its implementation."""

    op: Op
    attr: Attr
    impl: str | None
    prefer: str | None
    winograd: bool  # whether the engine allows it
    tuned: tuple[str, str] | None  # the name of an implementation and the label of its plan


class Choice(NamedTuple):
    """All that a descriptor tells about its plan."""

    impl_name: str
    is_generic: bool
    info: PlanInfo
    algorithm: str
    descs: Descs
    scratch: int  # bytes
    formulas: tuple[LaunchFormulas, ...] = ()  # one for each kernel, or none at all

    @staticmethod
    def of(impl_name: str, is_generic: bool, info: PlanInfo, plan: Plan) -> Choice:
        formulas = plan.formulas if plan.formulas and not plan.padded_outputs else ()
        return Choice(impl_name, is_generic, info, plan.algorithm, plan.descs, plan.scratch, formulas)


class CacheSlot(Protocol):
    """The place of one question in a plan cache."""

    choice: Choice | None  # None until a process has answered the question

    def keep(self, choice: Choice) -> None:
        """Store the answer."""

    def build(self, make_plan: Callable[[], Plan]) -> Executable:
        """Start to compile the answer's kernels. The plan is made only if the cache lacks their sources."""

    def is_compiled(self, make_plan: Callable[[], Plan]) -> bool:
        """Whether `build` would start no compile."""


class PlanCache(Protocol):
    packings: object  # where `codec.decode` finds the classes of the back end's packed layouts

    def expect_compiles(self, are_many: bool) -> None:
        """Note that new problems are on their way, so that the compiler can get ready in the background."""

    def identity_of_all_plans(self) -> str | None:
        """What every answer depends on besides its question, or None if some answers must not be cached."""

    def slot(self, question: Question) -> CacheSlot | None:
        """The question's slot, or None if its answer must not be cached."""
