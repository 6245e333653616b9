"""Stand-ins: kernels that many layers share, and that a program starts on while its own have not been compiled.

A network's convolutions differ in their sizes, so each has a kernel of its own, and compiling all of those takes far
longer than a run. A stand-in has no size in its source. It takes the same layouts and gives the same bits, so the
step's own kernel can take over at any time.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from primlib.attr import Attr
from primlib.op import Op
from primlib.planning.dispatch import PrimitiveDesc
from primlib.planning.primitive import Primitive
from primlib.planning.takeover import MAX_TRIAL_BYTES, Trial
from primlib.primitives.conv import ConvForward
from primlib.runtime.backend import COMPILES_APART
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.runtime.threads import unlock_in_forks

MIN_STEPS = 8  # distinct ones; fewer would hardly share a kernel
# For a class of ops and an implementation, the one that adds its terms in the order of that one's first plan.
STAND_INS: dict[tuple[type[Op], str], str] = {(ConvForward, "cl:conv:direct_cpu"): "cl:conv:shared_cpu"}


def stand_in_for(pd: PrimitiveDesc, op: Op, attr: Attr) -> PrimitiveDesc | None:
    """The descriptor that can stand in for `pd`, if any can. `op` and `attr` are its problem, in its layouts."""
    name = STAND_INS.get((type(op), pd.impl_name))
    if name is None or pd.plan.origin != "heuristic":
        return None
    shared = PrimitiveDesc(pd.engine, op, attr, prefer=name)  # unlike a refusal of `impl`, the answer is cached
    return shared if shared.impl_name == name else None


class StandIn(Primitive):
    """A primitive on shared kernels, which knows the descriptor that it stands in for."""

    def __init__(self, pd: PrimitiveDesc, own: PrimitiveDesc) -> None:
        super().__init__(pd)
        self.is_replaced = False  # whether a run may use the successor
        self._own = own
        self._successor: Primitive | None = None
        self._successor_lock = threading.Lock()
        unlock_in_forks(self)

    def successor(self) -> Primitive:
        """The primitive on the step's own kernels. The first call starts their compile."""
        with self._successor_lock:
            if self._successor is None:
                self._successor = Primitive(self._own)
            return self._successor


class Handover(Trial[Primitive]):
    """Compiles a stand-in's successor in the background. The bits are known to agree, so the successor always wins."""

    def __init__(self, stand_in: StandIn, together_with: Sequence[StandIn]) -> None:
        self._together_with = together_with  # the first handover starts all their compiles
        super().__init__(stand_in)

    def _judge(self, shared: Primitive) -> None:
        assert isinstance(shared, StandIn)
        token = COMPILES_APART.set(True)
        try:
            for stand_in in self._together_with:
                stand_in.successor()
        finally:
            COMPILES_APART.reset(token)
        successor = shared.successor()
        if not shared.is_replaced:
            _run_once(successor)
        shared.is_replaced = True
        self.winner = successor


def _run_once(primitive: Primitive) -> None:
    """Wait for the compile, and launch the kernels, because some drivers generate code only then."""
    pd = primitive.pd
    primitive.prepare()
    if sum(desc.nbytes for desc in pd.descs.values()) <= MAX_TRIAL_BYTES:
        stream = Stream(pd.engine)
        memories = {name: Memory(desc, pd.engine) for name, desc in pd.descs.items()}
        primitive.execute(stream, **memories)
        stream.wait()
