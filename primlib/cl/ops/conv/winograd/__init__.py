"""Winograd's convolution: tiles of the image and the 3x3 weights are transformed so that fewer products remain."""
