"""Random problems for any bench driver, made from its samples. A family with no generator of its own gets these."""

from __future__ import annotations

import primlib as pl
from primlib.bench.driver import Driver
from primlib.bench.samples import sample_cases
from primlib.op import Op
from tools.fuzzing.draws import Draw


def from_samples(driver: Driver, draw: Draw) -> Op:
    """Draw a case of a sample that can grow, at a random size, and with random layouts if its op takes them."""
    sample = draw.pick(sample for sample in driver.samples if "{n}" in sample.arguments)
    op = draw.pick(sample_cases(driver, sample, max(2, draw.batch()))).op.fixed()
    descs = {name: draw.tensor(desc.dims, [desc.dtype]) for name, desc in op.descs.items()}
    try:
        return op.with_tensors(descs)
    except pl.InvalidArgument:
        return op
