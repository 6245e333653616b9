"""GEMM on CPUs, in the manner of BLIS: a micro-kernel in vector registers, with cache blocking and packing around it.

The core computes a `Contraction`, C = A @ B, where A is M by K and B is K by N.

- The *micro-kernel* keeps a *tile* of C, MR rows by NR columns, in vector registers: the accumulators. In each step
  along K it loads one row of a *panel* of B (NR columns), and multiplies that by one element from each of MR rows of A.
- A work-item is a thread. It owns one *block* of C, at most MC rows by NC columns, and goes through K in blocks of KC.
  So the grid of work-items takes the place of BLIS's loops over MC and NC.
- *Packing* copies the part of A or B that is in use into the order and type that the micro-kernel reads. An operand
  that already lies so in memory is read in place, which is the usual case for f32.
- With *split-K*, several work-items share each long sum of a small C, and a second kernel adds up their parts.

Take an f32 matmul with M = 128, K = 384 and N = 1024, on two cores with AVX2 (16 registers of 8 lanes). The tile is
MR = 6 by NR = 16: twelve accumulators, two registers for B and one for A. The blocks are KC = 192 and NC = 176, so that
B's block of 132 KB stays in the second-level cache. NC is only a limit: the 64 panels divide best among 8 work-items,
so each takes 8 panels and all 22 tiles. A work-item runs this nest:

    for first_k in range(0, 384, KC):
        pack B[first_k : first_k + KC, this work-item's columns], unless it is read in place
        for each tile of MR rows:
            pack A[those rows, first_k : first_k + KC], unless it is read in place
            for each panel of NR columns:
                micro_kernel: sums[tile, panel] += A[rows, KC] @ B[KC, panel]
                if this was the last block of K: take the sums through the epilogue, and store them

Read `gemm.py`, which takes the decisions, then `gemm.cl.mako`, which is this loop nest, then `micro_kernel.cl.mako`.
`blocking.py` chooses the sizes. `packing`, `store`, `prefetch` and `split_k` each add one part, and can wait.
`varying` plans one kernel for all sizes of a contraction.
`direct_vector` is a separate kernel, for products that are too thin to fill a tile.
"""
