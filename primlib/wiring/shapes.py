from typing import Any


def exports() -> Any:
    modules = {"InnerProduct": "primlib.primitives.inner_product", "Deconv": "primlib.primitives.deconv"}
    directions = ("Forward", "BackwardData", "BackwardWeights")
    return {family + direction: module for family, module in modules.items() for direction in directions}


def drivers() -> Any:
    from primlib.bench.drivers.deconv import DeconvDriver
    from primlib.bench.drivers.inner_product import InnerProductDriver

    return {"deconv": DeconvDriver(), "ip": InnerProductDriver()}


def first() -> Any:
    from primlib.cl.elementwise.runtime import reorder_runtime
    from primlib.cl.matmul.runtime_cpu import runtime_cpu
    from primlib.primitives.matmul import Matmul
    from primlib.primitives.reorder import Reorder

    return {Matmul: [runtime_cpu], Reorder: [reorder_runtime]}
