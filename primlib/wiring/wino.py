"""Winograd's entries."""

from typing import Any


def first() -> Any:
    import primlib as pl
    from primlib.cl.winograd.cpu import winograd_cpu
    from primlib.cl.winograd.gpu import winograd_gpu
    from primlib.cl.winograd.gradient import winograd_gradient_cpu
    from primlib.cl.winograd.weights import reorder_winograd

    return {
        pl.ConvForward: [winograd_cpu, winograd_gpu],
        pl.ConvBackwardData: [winograd_cpu, winograd_gpu],
        pl.ConvBackwardWeights: [winograd_gradient_cpu],
        pl.Reorder: [reorder_winograd],
    }
