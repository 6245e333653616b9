"""Products of a few rows by a large matrix of weights, as when a language model decodes a token.

Each weight is used once for each row, so the time goes into reading the weights. The kernels therefore read them as
they are stored, in 4, 8, 16 or 32 bits, and unpack them in registers.

A *run* is a stretch of K along which no scale and no zero point changes. A kernel sums a run without its scales, and
scales that sum once. For 4-bit weights in groups of 32, this is the work for one row and one column:

    for run in range(K // 32):
        dot = sum(src[k] * (weights[k] - zero_point[run]) for k in the run)
        total += dot * scale[run]

With dynamic scales, src is first rounded to bytes, which are called *levels*. The dot product is then one of integers,
four terms to an instruction, and the zero point's share is the zero point times the sum of the run's levels.

`product.py` says what the kernels need of a contraction. `activations` prepares the rows of src, and `weights` unpacks
the weights; both serve `cpu` and `gpu`, which are the two kernels. `prepare` is a kernel that only prepares src, for
the GEMM cores.
"""
