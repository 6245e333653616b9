"""Winograd's 3x3 convolution: tiles of the image and the weights are transformed so that fewer products remain.

F(4x4) cuts the output into *tiles* of 4x4 pixels, each of which needs 6x6 pixels of the image. Those pixels and each
3x3 filter are transformed to 6x6 *positions*. The convolution is then one GEMM for each position, and a last transform
turns the 6x6 sums into the 4x4 outputs. That takes 36 products for each tile and pair of channels, where a direct sum
has 144.

A 56x56 image with 64 channels in and out has 196 such tiles:

    for each tile and input channel:     inputs[:, tile, channel] = B @ pixels @ B.T             # 6x6
    for each of the 36 positions:        sums[position] = inputs[position] @ weights[position]   # 196x64 by 64x64
    for each tile and output channel:    outputs = A @ sums[:, tile, column] @ A.T               # 4x4

`primlib.cl.packings.winograd_matrices` derives A, B and the weights' G. `tiling` describes the tiles, and `weights`
transforms the weights.

On a CPU, `cpu` does all three steps for a block of tiles in one kernel, and `schedule` chooses the blocks. `gradient`
is the backward pass for the weights, and `gpu` runs the three steps as three launches.

The CPU's forward pass also takes a volume. The taps along its depth then count as further input channels.
"""
