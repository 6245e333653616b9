"""Differential fuzzing, behind tools/fuzz."""
