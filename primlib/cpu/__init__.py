"""The NumPy reference: every primitive in float64, written to be plainly right."""
