"""The entries of the primitives that are built on the map kernel."""

from typing import Any


def exports() -> Any:
    names = ["Map", "Gather", "GatherBackward", "Pad", "Random", "Binary", "Sum", "Concat"]
    names += [family + way for family in ("Prelu", "Shuffle", "Resampling") for way in ("Forward", "Backward")]
    return {
        name: "primlib.primitives." + name.removesuffix("Forward").removesuffix("Backward").lower() for name in names
    }


def references() -> Any:
    import primlib as pl
    from primlib.cpu import movement, prelu, random, resampling
    from primlib.cpu.elementwise import elementwise

    return {
        pl.Map: ("map", elementwise),
        pl.Binary: ("binary", elementwise),
        pl.Sum: ("sum", elementwise),
        pl.PreluForward: ("prelu", elementwise),
        pl.PreluBackward: ("prelu", prelu.backward),
        pl.Concat: ("concat", movement.concat),
        pl.ShuffleForward: ("shuffle", movement.shuffle),
        pl.ShuffleBackward: ("shuffle", movement.shuffle),
        pl.Pad: ("pad", movement.pad),
        pl.Gather: ("gather", movement.gather),
        pl.GatherBackward: ("gather", movement.gather_backward),
        pl.Random: ("random", random.uniform),
        pl.ResamplingForward: ("resampling", resampling.forward),
        pl.ResamplingBackward: ("resampling", resampling.backward),
    }


def implementations() -> Any:
    import primlib as pl
    from primlib.cl.elementwise import formula, gather, movement, prelu, random, resampling
    from primlib.cl.elementwise.vector import vector_then_generic
    from primlib.cl.rows import planner

    return {
        pl.Map: vector_then_generic("map", formula.describe),
        pl.Binary: vector_then_generic("binary", formula.describe),
        pl.Sum: vector_then_generic("sum", formula.describe),
        pl.PreluForward: vector_then_generic("prelu", formula.describe),
        pl.PreluBackward: planner.implementations("prelu", prelu.backward),
        pl.Concat: vector_then_generic("concat", movement.concat),
        pl.ShuffleForward: vector_then_generic("shuffle", movement.shuffle),
        pl.ShuffleBackward: vector_then_generic("shuffle", movement.shuffle),
        pl.Pad: vector_then_generic("pad", movement.pad),
        pl.Gather: vector_then_generic("gather", gather.forward),
        pl.GatherBackward: vector_then_generic("gather", gather.backward),
        pl.Random: vector_then_generic("random", random.describe),
        pl.ResamplingForward: vector_then_generic("resampling", resampling.forward),
        pl.ResamplingBackward: vector_then_generic("resampling", resampling.backward),
    }


def drivers() -> Any:
    from primlib.bench.drivers import binary, concat, gather, map, pad, prelu, random, resampling, shuffle, sum

    return {
        driver.name: driver
        for driver in (
            binary.BinaryDriver(),
            sum.SumDriver(),
            concat.ConcatDriver(),
            prelu.PreluDriver(),
            shuffle.ShuffleDriver(),
            resampling.ResamplingDriver(),
            gather.GatherDriver(),
            pad.PadDriver(),
            random.RandomDriver(),
            map.MapDriver(),
        )
    }
