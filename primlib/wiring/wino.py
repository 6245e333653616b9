"""Winograd's entries."""

from typing import Any


def first() -> Any:
    import primlib as pl
    from primlib.cl.winograd.cpu import winograd_cpu
    from primlib.cl.winograd.weights import reorder_winograd

    return {pl.ConvForward: [winograd_cpu], pl.ConvBackwardData: [winograd_cpu], pl.Reorder: [reorder_winograd]}
