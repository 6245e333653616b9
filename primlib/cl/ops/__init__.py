"""The implementations of each family of primitives. Most describe their problem to a core."""
