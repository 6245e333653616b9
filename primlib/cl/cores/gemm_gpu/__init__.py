"""The GPU family's one contraction core. Matmul and convolution differ only in how they address its operands."""
