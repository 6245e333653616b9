"""GEMM for GPUs: `output[m, n] = sum over k of a[m, k] * b[n, k]`, for any `Contraction`.

The output is cut into tiles, and one work-group computes each. Take a 4096 x 4096 x 4096 product in f32 with the tile
"128x256x8/64x64". There are 32 x 16 = 512 work-groups. Each has 8 warps of 32 work-items, a warp owns 64 x 64 outputs,
and so a work-item keeps 16 x 8 accumulators in registers. Every work-group runs this loop:

    for step in range(4096 // 8):
        store the 128 x 8 of A and the 256 x 8 of B that were fetched last time into local memory
        start to fetch the next step's from global memory
        barrier
        for k in range(8):
            read 16 values of A and 8 of B from local memory
            add their 16 x 8 products to the accumulators
    apply the epilogue to the accumulators, and store them

When the output has too few tiles to occupy the device, several work-groups share the steps of one tile (split-K). They
write partial sums to scratch, and a second kernel adds those in a fixed order.

| file | holds |
|---|---|
| variants.py | which variant takes which factors |
| tiles.py, unit_tiles.py | the tile shapes for each class of device |
| schedule.py | the cost model that picks a tile and a split |
| planner.py | the way from a `Contraction` to launches |
| split_k.py | the partial sums of a split, and the kernel that adds them |
| kernel.py, loader.py, slab.py | what the variants share: a tile's place, its loads and its stores |
| fma.py | the variant on ordinary multiply-adds, which is the loop above |
| registers.py | the same without local memory, for narrow products |
| staged.py, staging.py, local_tile.py, matrix_unit.py | the variant on any vendor's matrix units, and on dot products |
| mma.py, tensor_core.py | the pipelined variant on NVIDIA's tensor cores |
"""
