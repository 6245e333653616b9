"""Eltwise and reorder: primitives whose every output element is one formula of the inputs at its place."""
