"""From an optimised graph to launches on a device. A program has three parts, which last for different times.

    Schedule   What to run, for all sizes: steps with their implementations, layouts and places. It is plain data.
    Weights    The constants on the device, packed once for each layout. All sizes share them, and so may programs.
    Binding    The schedule at one set of sizes: its primitives, the arena's offsets, and the memories of each step.

`lowering` makes the schedule, and a `Runner` holds the three together with the arena, which all bindings share.
"""
