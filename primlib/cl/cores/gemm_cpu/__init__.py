"""The contraction core of CPU devices: a tile of sums held in vector registers, and the cache blocking around it."""
