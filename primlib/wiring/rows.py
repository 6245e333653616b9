"""Reduction, softmax and the norms."""

from typing import Any

_NORMS = {"Batch": "bnorm", "Layer": "lnorm", "Group": "gnorm"}


def exports() -> dict[str, str]:
    names = {"Reduction": "reduction", "SoftmaxForward": "softmax", "SoftmaxBackward": "softmax"}
    names |= {f"{kind}Norm{direction}": "norm" for kind in _NORMS for direction in ("Forward", "Backward")}
    return {name: f"primlib.primitives.{module}" for name, module in names.items()}


def references() -> dict[Any, Any]:
    from primlib.cpu import norm, reduction, softmax
    from primlib.primitives import norm as ops
    from primlib.primitives.reduction import Reduction
    from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward

    return {
        Reduction: ("reduction", reduction.forward),
        SoftmaxForward: ("softmax", softmax.forward),
        SoftmaxBackward: ("softmax", softmax.backward),
        ops.BatchNormForward: ("bnorm", norm.forward),
        ops.BatchNormBackward: ("bnorm", norm.backward),
        ops.LayerNormForward: ("lnorm", norm.forward),
        ops.LayerNormBackward: ("lnorm", norm.backward),
        ops.GroupNormForward: ("gnorm", norm.forward),
        ops.GroupNormBackward: ("gnorm", norm.backward),
    }


def implementations() -> dict[Any, Any]:
    from primlib.cl.rows import descriptions, norms, planner
    from primlib.primitives import norm
    from primlib.primitives.reduction import Reduction
    from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward

    return {
        Reduction: planner.implementations("reduction", descriptions.reduction),
        SoftmaxForward: planner.implementations("softmax", descriptions.softmax_forward),
        SoftmaxBackward: planner.implementations("softmax", descriptions.softmax_backward),
        norm.BatchNormForward: planner.implementations("bnorm", norms.norm_forward),
        norm.BatchNormBackward: planner.implementations("bnorm", norms.norm_backward),
        norm.LayerNormForward: planner.implementations("lnorm", norms.norm_forward),
        norm.LayerNormBackward: planner.implementations("lnorm", norms.norm_backward),
        norm.GroupNormForward: planner.implementations("gnorm", norms.norm_forward),
        norm.GroupNormBackward: planner.implementations("gnorm", norms.norm_backward),
    }


def drivers() -> dict[str, Any]:
    from primlib.bench.drivers import norm, reduction, softmax

    norms = (norm.BatchNormDriver(), norm.GroupNormDriver(), norm.LayerNormDriver())
    return {driver.name: driver for driver in (reduction.ReductionDriver(), softmax.SoftmaxDriver(), *norms)}
