"""One driver for each family of primitives. A subclass of `Driver` that has a name is found in any file here."""

from __future__ import annotations

import importlib
import inspect
import pkgutil

from primlib.bench.driver import Driver
from primlib.errors import Unimplemented
from primlib.op import Op


def _find_drivers() -> dict[str, Driver]:
    found = {}
    for file in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{file.name}")
        for _, member in inspect.getmembers(module, inspect.isclass):
            if issubclass(member, Driver) and "name" in vars(member):
                found[member.name] = member()
    return dict(sorted(found.items()))


_FOUND = _find_drivers()
DRIVERS = {name: driver for name, driver in _FOUND.items() if not driver.is_alias}
COMMAND_LINE_DRIVERS = {name: driver for name, driver in DRIVERS.items() if driver.example}
DRIVERS_AND_ALIASES = {name: driver for name, driver in _FOUND.items() if driver.example}
# The drivers that benchdnn has, whether primlib implements them or not.
BENCHDNN_DRIVERS = (
    *("conv", "deconv", "ip", "matmul", "pool", "lrn", "eltwise", "softmax", "binary", "reduction", "reorder"),
    *("concat", "sum", "prelu", "shuffle", "bnorm", "gnorm", "lnorm", "resampling", "rnn", "sdpa", "graph"),
    *("brgemm", "zeropad", "self"),
)
DRIVER_FLAGS = {f"--{name}" for name in (*DRIVERS_AND_ALIASES, *BENCHDNN_DRIVERS)}


def driver_of(op: Op) -> Driver:
    for driver in DRIVERS.values():
        if isinstance(op, driver.op_class):
            return driver
    raise Unimplemented(f"bench has no driver for {type(op).__name__}")
