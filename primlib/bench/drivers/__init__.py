"""One driver for each primitive."""

from __future__ import annotations

from primlib import wiring
from primlib.bench.driver import Driver
from primlib.bench.drivers import conv, eltwise, lrn, matmul, pool, reorder
from primlib.op import Op

DRIVERS: dict[str, Driver] = {
    driver.name: driver
    for driver in (
        conv.ConvDriver(),
        matmul.MatmulDriver(),
        pool.PoolDriver(),
        lrn.LrnDriver(),
        eltwise.EltwiseDriver(),
        reorder.ReorderDriver(),
    )
} | wiring.collect("drivers")
BENCHDNN_DRIVERS = (
    *("conv", "deconv", "ip", "matmul", "pool", "lrn", "eltwise", "softmax", "binary", "reduction", "reorder"),
    *("concat", "sum", "prelu", "shuffle", "bnorm", "gnorm", "lnorm", "resampling", "rnn", "sdpa", "graph"),
    *("brgemm", "zeropad", "self"),
)


def driver_of(op: Op) -> Driver:
    return next(driver for driver in DRIVERS.values() if isinstance(op, driver.family))
