"""Grey-scale dilation, as a convolution in the max-plus semiring. SciPy checks it."""

import numpy as np
from scipy.ndimage import grey_dilation

from primlib import graph

rng = np.random.default_rng(0)
image = rng.integers(-100, 100, (200, 300)).astype(np.float32)
structure = rng.integers(-20, 1, (5, 7)).astype(np.float32)

g = graph.Graph()
x = g.input("image", image.shape)[None, None]
weights = graph.flip(g.constant(structure))[None, None]  # dilation mirrors its structuring element
g.output("dilated", graph.conv(x, weights, padding=(2, 3), semiring="max_plus")[0, 0])
found = g.compile().run({"image": image})["dilated"]

# Taps in the padding are skipped, as if the image were -inf there.
np.testing.assert_array_equal(found, grey_dilation(image, structure=structure, mode="constant", cval=-np.inf))
print(f"Dilation raised the mean from {image.mean():.1f} to {found.mean():.1f}. SciPy agrees.")
