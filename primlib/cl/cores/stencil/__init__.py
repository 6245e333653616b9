"""The stencil core: memory-bound kernels in which each output depends on a small window of inputs.

Pooling, LRN and depthwise convolution on GPUs have no templates for their fast kernels. Each gives this core a rule,
which the core unrolls into straight-line code.

The words that the core uses:

- A *tap* is one position in a window. A 3 x 3 window has 9 taps.
- A *rule* is a Python function that builds the formula of one output element from the inputs that it reads.
- A *tile* is the small block of outputs that is computed at once. Its inputs stay in registers, so an input that
  several of its outputs share is loaded once.
- A *term* is one tap of one output. The number of terms in a tile measures how long its code is.
- The *period* of an axis is the distance after which outputs use the same taps again. It is 1, except in the gradient
  of a window with a stride: with a stride of 2, even and odd elements are reached through different taps.

Take 3 x 3 max pooling with a stride of 1, in NHWC. On a GPU, a work-item takes a tile of 4 channels x 2 rows x 2
columns. It runs the rule for each of the 16 outputs, and their 144 terms come from 16 loads:

    tile = this work-item's number
    load the 4 x 4 pixels under the tile, each as one vector of 4 channels; those outside the image read as -inf
    for each of the 2 x 2 pixels of the tile:             # unrolled
        for each of the 4 channels:                       # unrolled
            result = the maximum of 9 loaded elements
    store 4 vectors

On a CPU, the rule runs once for a whole vector of outputs along the innermost dim, and a thread loops over tiles:

    for each tile in this thread's share, in memory order:
        if the tile is away from every edge:
            compute it without tests, as if no input were NaN; if none was, go on to the next tile
        compute it with tests, by code that is specialised for each edge along the innermost dim

The size of an image may be varying. Tiles are then chosen for a large image, and the bounds are launch arguments.

Read `stencil.py` first, then `tile.py` and `scalar_code.py` with `gpu.py`, and then `vector_code.py` with `cpu.py`.
`taps.py` has the geometry of windows, and `cl/ops/lrn/rules.py` is a short pair of rules.
"""
