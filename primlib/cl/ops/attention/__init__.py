"""Attention. Every kernel keeps a running peak and total for each query, and never stores the scores."""
