"""Rewrites that make a graph cheaper to run."""
