"""Reorders that need more than an elementwise kernel: transposes and 4-bit outputs."""
