"""Verifying and timing cases."""
