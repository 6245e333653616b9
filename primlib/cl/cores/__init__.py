"""Kernel structures that several primitives share. A core knows nothing about the primitives that use it."""
