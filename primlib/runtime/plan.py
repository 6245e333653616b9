"""Plans: the work that computes a primitive, as a flat sequence of launches.

A plan names no memory. Its launches read and write *locations*: byte offsets into the arguments of `execute`, or into
a scratchpad. So one plan becomes a part of another when its locations are mapped. This is the softmax of a product,
with the product in scratch:

    plan = Plan(descs, ()).with_temporary("scores", product.descs["dst"])
    plan = plan.then(product, {"src": "src", "weights": "weights", "dst": "scores"})
    plan = plan.then(softmax, {"src": "scores", "dst": "dst"})

The scratchpad holds the temporaries first. Behind them is the scratch of the sub-plans, which take turns with it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

from primlib.dims import Size, evaluate
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice, check_int
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.runtime.scratch import SCRATCHPAD, align


class Location(NamedTuple):
    """The byte at which a tensor starts: `offset` bytes into one of the arguments of `execute`."""

    argument: str
    offset: int = 0

    def shifted(self, nbytes: int) -> Location:
        return Location(self.argument, self.offset + nbytes)


Relocation = Callable[[Location], Location]
AnyLaunch = TypeVar("AnyLaunch", bound="Launchable")


class Launchable(Protocol):
    """What a plan needs to know of a launch. OpenCL's is `cl.plan.Launch`, and NumPy's is `runtime.host.HostCall`."""

    @property
    def scratch_size(self) -> int:
        """The bytes of scratchpad that reach to the end of the launch's last tensor there."""

    @property
    def written_arguments(self) -> Collection[str]:
        """The arguments of `execute` that the launch writes to."""

    def relocated(self: AnyLaunch, move: Relocation) -> AnyLaunch:
        """The same launch, with each tensor at the location that `move` gives for its present one."""


class ScratchTensor(NamedTuple):
    """A tensor in scratch that carries values from one sub-plan to later ones."""

    desc: MemoryDesc
    location: Location


class PaddedOutput(NamedTuple):
    """A tensor in a blocked layout whose padding must hold zeros once the first `launches_before` launches have run."""

    name: str
    desc: MemoryDesc
    location: Location
    launches_before: int


class LaunchFormulas(NamedTuple):
    """A launch's grid and scalars as formulas of Dims. They hold at sizes where no tensor is larger or empty."""

    grid: tuple[Size, ...]
    scalars: tuple[Size, ...]

    def at(self, sizes: Mapping[str, int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return tuple(evaluate(own, sizes) for own in self.grid), tuple(evaluate(own, sizes) for own in self.scalars)


@dataclass(frozen=True)
class Plan(Generic[AnyLaunch]):
    """The launches that compute a problem, in order, and the layouts that they need."""

    descs: Descs  # of the arguments of `execute`, with every "any" resolved
    launches: tuple[AnyLaunch, ...]
    label: str = ""  # tells an implementation's plans apart, as "128x128x16"
    algorithm: str = "direct"  # what a convolution's "auto" came to
    _: KW_ONLY
    temporaries: Mapping[str, ScratchTensor] = field(default_factory=dict)  # `with_temporary` adds to them
    sub_plan_padding: tuple[PaddedOutput, ...] = ()  # `then` adds to them
    formulas: tuple[LaunchFormulas, ...] | None = None  # one for each launch; see `primlib.planning.resizing`

    @property
    def scratch(self) -> int:
        """The bytes of scratchpad that one execution uses. Even an empty temporary needs a scratchpad to lie in."""
        return max([self._temporaries_end or len(self.temporaries), *(launch.scratch_size for launch in self.launches)])

    @property
    def padded_outputs(self) -> tuple[PaddedOutput, ...]:
        """The tensors whose padding the back end has to zero, in the order of the launches that complete them."""
        padded = {name: desc for name, desc in self.descs.items() if desc.padded_dims != desc.dims}
        if not padded:
            return self.sub_plan_padding
        written = {name for launch in self.launches for name in launch.written_arguments}
        covered = {(output.location, output.desc.nbytes) for output in self.sub_plan_padding}
        found = list(self.sub_plan_padding)
        for name, desc in padded.items():
            if name in written and (Location(name), desc.nbytes) not in covered:
                found.append(PaddedOutput(name, desc, Location(name), len(self.launches)))
        return tuple(found)

    def with_temporary(self, name: str, desc: MemoryDesc) -> Plan[AnyLaunch]:
        """This plan, with room in scratch for a tensor that later calls of `then` can bind by its `name`."""
        if name in self.descs or name in self.temporaries:
            raise InvalidArgument(f"name is {name!r}; the plan already has a tensor of that name")
        if desc.is_any:
            raise InvalidArgument(f"desc is {desc}; a temporary needs a real layout, such as one from a sub-plan")
        temporary = ScratchTensor(desc, Location(SCRATCHPAD, align(self._temporaries_end)))
        return replace(self, temporaries={**self.temporaries, name: temporary})

    def then(self, sub_plan: Plan[AnyLaunch], bindings: Mapping[str, str | tuple[str, int]]) -> Plan[AnyLaunch]:
        """This plan followed by the launches of `sub_plan`.

        `bindings` gives each argument of `sub_plan` its place here: the name of an argument or a temporary, or that
        name with a byte offset into it. The sub-plan sees those bytes through its own descriptor, so a binding is
        also a view.
        """
        if bindings.keys() != sub_plan.descs.keys():
            raise InvalidArgument(f"bindings names {sorted(bindings)}; the sub-plan takes {sorted(sub_plan.descs)}")
        starts = {name: self._locate(name, desc, bindings[name]) for name, desc in sub_plan.descs.items()}
        starts[SCRATCHPAD] = Location(SCRATCHPAD, align(self._temporaries_end))

        def move(location: Location) -> Location:
            return starts[location.argument].shifted(location.offset)

        launches = [launch.relocated(move) for launch in sub_plan.launches]
        padding = [
            PaddedOutput(name, desc, move(location), len(self.launches) + launches_before)
            for name, desc, location, launches_before in sub_plan.padded_outputs
        ]
        padding = [*self.padded_outputs, *padding]
        return replace(self, launches=(*self.launches, *launches), sub_plan_padding=tuple(padding), formulas=None)

    def _locate(self, name: str, desc: MemoryDesc, binding: str | tuple[str, int]) -> Location:
        """Where a sub-plan's argument lies in this plan. It must fit there."""
        target, offset = (binding, 0) if isinstance(binding, str) else binding
        check_choice(f"bindings[{name!r}]", target, [*self.descs, *self.temporaries])
        offset = check_int(f"the offset in bindings[{name!r}]", offset, 0)
        if target in self.temporaries:
            whole, start = self.temporaries[target]
        else:
            whole, start = self.descs[target], Location(target)
        if offset + desc.nbytes > whole.nbytes:
            raise InvalidArgument(f"{name} is {desc}; at offset {offset} it ends past {target}'s {whole.nbytes} bytes")
        element = DTYPES[desc.dtype].size
        if offset % element:
            raise InvalidArgument(f"{name} has offset {offset}; {desc.dtype} must start at a multiple of {element}")
        return start.shifted(offset)

    @property
    def _temporaries_end(self) -> int:
        return max((location.offset + desc.nbytes for desc, location in self.temporaries.values()), default=0)
