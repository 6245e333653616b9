"""Checking each plan of an implementation, and not only its first."""

import primlib as pl
from tests.support import check, run, small_integers


def variants(engine, op, attr=None, *, impl):
    """One descriptor for each plan that `impl` yields."""
    found = [pd for pd in pl.PrimitiveDesc(engine, op, attr, impl=impl).variants() if pd.impl_name == impl]
    assert len({pd.chosen_plan.label for pd in found}) == len(found)
    return found


def check_with_workspace(pd, **options):
    """As `check`, but a backward op gets the workspace that its forward pass leaves."""
    op = pd.op
    if not isinstance(op, (pl.PoolBackward, pl.LrnBackward)) or not op.workspace:
        return check(pd, **options)
    kind, src = (pl.PoolForward, op.diff_src) if isinstance(op, pl.PoolBackward) else (pl.LrnForward, op.src)
    forward = pl.PrimitiveDesc(pl.Engine("cpu"), kind(pl.MemoryDesc(src.dims), training=True, **op.parameters))
    arrays = small_integers(forward, seed=1)
    options["workspace"] = run(forward, **arrays)["workspace"]
    if "src" in pd.descs:
        options |= arrays
    return check(pd, **options)
