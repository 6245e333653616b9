from typing import Any


def exports() -> Any:
    return {"Attention": "primlib.primitives.attention"}


def references() -> Any:
    from primlib.cpu import attention

    return {attention.Attention: ("attention", attention.forward)}


def implementations() -> Any:
    from primlib.cl.attention import generic, panel_cpu, tiled_gpu

    return {generic.Attention: [tiled_gpu.tiled_gpu, panel_cpu.panel_cpu, generic.attention_ref]}


def drivers() -> Any:
    from primlib.bench.drivers.attention import AttentionDriver

    return {"attention": AttentionDriver()}
