"""Gather and its gradient."""
