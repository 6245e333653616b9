"""The warning that a large problem runs on a generic kernel. It comes once for each kind of problem."""

from __future__ import annotations

import math

from primlib.errors import PerformanceWarning, warn
from primlib.op import Op
from primlib.planning.dispatch import PrimitiveDesc, dispatch

# A generic kernel takes some milliseconds for either.
LARGE_TENSOR = 2**19  # elements
MANY_PRODUCTS = 2**22

_seen: set[tuple[object, ...]] = set()


def warn_if_slow(pd: PrimitiveDesc) -> None:
    """Warn if a large problem is on a generic kernel because the fast ones declined it, and not by the user's wish.

    It reads no plan, and asks dispatch for the reasons itself, so it does not matter where the plan came from.
    """
    if not _is_first_slow_one(pd):
        return
    report = dispatch(pd.engine, pd.op, pd.attr)
    if report.is_on_generic_kernel and report.refusals:
        warn(f"a large problem runs on a generic kernel, which may be many times slower\n{report}", PerformanceWarning)


def warn_of_fallback(variant: PrimitiveDesc, refusal: Exception) -> None:
    """Warn if a large problem falls back on a generic kernel, because the driver has refused the fast ones."""
    if variant.is_generic and _is_large(variant.op) and _is_new(variant):
        warn(f"{variant.op} falls back on the slow generic kernel {variant.impl_name}: {refusal}", PerformanceWarning)


def _is_first_slow_one(pd: PrimitiveDesc) -> bool:
    if not pd.is_generic or pd.is_forced or pd.engine.backend.device is None:
        return False
    return not pd.op.is_symbolic and _is_large(pd.op) and _is_new(pd)  # each size of a symbolic op comes here too


def _is_new(pd: PrimitiveDesc) -> bool:
    """Problems are of one kind if they differ only in their sizes and parameters."""
    kind = (type(pd.op), pd.impl_name, *((desc.dtype, desc.spelling) for desc in pd.op.descs.values()))
    is_new = kind not in _seen
    _seen.add(kind)
    return is_new


def _is_large(op: Op) -> bool:
    is_lookup = op.family == "gather" and op.descs.keys() == {"src", "indices", "dst"}  # it reads only what it writes
    sizes = [op.descs["dst"].size] if is_lookup else [desc.size for desc in op.descs.values()]
    return max(sizes) >= LARGE_TENSOR or _products(op) >= MANY_PRODUCTS


def _products(op: Op) -> float:
    """About how many multiplications the op takes, if it is a sum of products."""
    descs = op.descs
    if "key" in descs:
        return descs["query"].size * descs["key"].dims[-2]
    if "weights" in descs or "diff_weights" in descs:
        # A matmul's tensors have MK, KN and MN elements, and the root of their product is MKN.
        return math.sqrt(math.prod(desc.size for name, desc in descs.items() if "bias" not in name))
    return 0
