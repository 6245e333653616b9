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
