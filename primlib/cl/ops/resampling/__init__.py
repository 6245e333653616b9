"""Resampling, forward and backward."""
