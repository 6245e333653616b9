"""Reductions, softmax and normalization."""
