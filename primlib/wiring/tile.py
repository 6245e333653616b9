"""TILE: direct_cpu now serves all three directions; it belongs just ahead of each backward `:ref`."""


def ahead():  # type: ignore[no-untyped-def]
    from primlib.cl.conv.direct_cpu import direct_cpu
    from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights

    return {ConvBackwardData: [direct_cpu], ConvBackwardWeights: [direct_cpu]}
