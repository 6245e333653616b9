"""Memory-bound window kernels. Straight-line code computes a small box of outputs, with their inputs in registers."""
