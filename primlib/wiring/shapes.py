from typing import Any


def exports() -> Any:
    modules = {"InnerProduct": "primlib.primitives.inner_product", "Deconv": "primlib.primitives.deconv"}
    directions = ("Forward", "BackwardData", "BackwardWeights")
    return {family + direction: module for family, module in modules.items() for direction in directions}


def drivers() -> Any:
    from primlib.bench.drivers.deconv import DeconvDriver
    from primlib.bench.drivers.inner_product import InnerProductDriver

    return {"deconv": DeconvDriver(), "ip": InnerProductDriver()}
