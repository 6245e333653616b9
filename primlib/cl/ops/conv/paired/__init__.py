"""Winograd's inner product: a convolution of any window, with two terms of a sum in one multiplication.

    a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1

The last two products are the *surplus*. One depends only on a pixel's window, which is a row of A, and the other only
on an output channel's weights, which are a column of B. So each is summed once, and a pair of terms costs one
multiply-add and two additions. That pays where a processor has adders beside its multiply-add units. The micro-kernel
takes a *triple* of terms at a time, one pair and one single term, which keeps two units of each kind busy.

Three things keep the rounding error near that of a direct sum:

- Each row and column is scaled by a power of 2 until its fourth powers sum to about 1, so that neither addend drowns
  the other. The finished sums are scaled back.
- The first partners of both operands get the same scattered signs. That leaves a0 * b0 as it is, and keeps the surplus
  of an all-positive image from growing with the length of the sum.
- Each row and column has a *noise*, which is its scale times 2 plus its surplus. A tile's error is proportional to
  the product of both. If no sum so far is large enough to allow that error, the tile is summed again term by term. So
  is every tile with a NaN or an infinity.

`primlib.cl.packings.paired` prepares the columns, as `weights` does on the device, and `cpu` plans the convolution.
"""
