"""One driver for each primitive."""

from __future__ import annotations

from primlib.bench.driver import Driver
from primlib.bench.drivers.attention import AttentionDriver
from primlib.bench.drivers.binary import BinaryDriver
from primlib.bench.drivers.concat import ConcatDriver
from primlib.bench.drivers.conv import ConvDriver, DeconvDriver
from primlib.bench.drivers.eltwise import EltwiseDriver
from primlib.bench.drivers.gather import GatherDriver
from primlib.bench.drivers.inner_product import InnerProductDriver
from primlib.bench.drivers.lrn import LrnDriver
from primlib.bench.drivers.map import MapDriver
from primlib.bench.drivers.matmul import MatmulDriver
from primlib.bench.drivers.norm import BatchNormDriver, GroupNormDriver, LayerNormDriver
from primlib.bench.drivers.pad import PadDriver
from primlib.bench.drivers.pool import PoolDriver
from primlib.bench.drivers.prelu import PreluDriver
from primlib.bench.drivers.random import RandomDriver
from primlib.bench.drivers.reduction import ReductionDriver
from primlib.bench.drivers.reorder import ReorderDriver
from primlib.bench.drivers.resampling import ResamplingDriver
from primlib.bench.drivers.shuffle import ShuffleDriver
from primlib.bench.drivers.softmax import SoftmaxDriver
from primlib.bench.drivers.sum import SumDriver
from primlib.errors import Unimplemented
from primlib.op import Op

_KINDS: tuple[type[Driver], ...] = (
    *(ConvDriver, DeconvDriver, InnerProductDriver, MatmulDriver, AttentionDriver, PoolDriver, LrnDriver),
    *(ReductionDriver, SoftmaxDriver, BatchNormDriver, LayerNormDriver, GroupNormDriver),
    *(ReorderDriver, EltwiseDriver, BinaryDriver, SumDriver, PreluDriver, ConcatDriver),
    *(ShuffleDriver, ResamplingDriver, PadDriver, GatherDriver, RandomDriver, MapDriver),
)
DRIVERS = {kind.name: kind() for kind in _KINDS}
SPELLED = {name: driver for name, driver in DRIVERS.items() if driver.example}  # those with a command line
BENCHDNN_DRIVERS = (
    *("conv", "deconv", "ip", "matmul", "pool", "lrn", "eltwise", "softmax", "binary", "reduction", "reorder"),
    *("concat", "sum", "prelu", "shuffle", "bnorm", "gnorm", "lnorm", "resampling", "rnn", "sdpa", "graph"),
    *("brgemm", "zeropad", "self"),
)


def driver_of(op: Op) -> Driver:
    for driver in DRIVERS.values():
        if isinstance(op, driver.family):
            return driver
    raise Unimplemented(f"bench has no driver for {type(op).__name__}")
