"""Plans for other CPUs than the one at hand, which can still run them."""

import dataclasses
import itertools

import primlib as pl


def planned_for(engine, op, attr=None, *, impl, **facts):
    """A descriptor with the first plan that `impl` gives a device that differs by `facts`."""
    pd = pl.PrimitiveDesc(engine, op, attr, impl=impl)
    backend = engine.backend
    implementation = next(each for each in backend.implementations(op) if each.name == impl)
    plans = implementation.plans(pd.op, pd.attr, dataclasses.replace(backend.device, **facts))
    return pd.with_plan(implementation, next(iter(plans)))


def imbalance(engine, op, *, impl, units):
    """The most items that a compute unit gets, if each takes an equal run of the work-groups, over the mean."""
    launch = planned_for(engine, op, impl=impl, compute_units=units).chosen_plan.launches[-1]
    [groups] = launch.grid
    items = launch.scalars["items"]
    ends = [unit * groups // units * items // groups for unit in range(units + 1)]
    return max(end - start for start, end in itertools.pairwise(ends)) / (items / units)
