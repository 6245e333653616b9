"""ATen's operators as operations of a graph. One table serves the eager device and `torch.compile`.

`table` says what a rule is. Every other module holds the rules of one topic, and importing it adds them to the table.
"""

from primlib.interop.torch.aten import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    factories,
    functions,
    indexing,
    layers,
    losses,
    movement,
    norms,
    optimizers,
    products,
    reductions,
    resizing,
    sampling,
    traced,
    views,
    windows,
)
