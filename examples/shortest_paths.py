"""All-pairs shortest paths, by squaring a graph's matrix in the min-plus semiring. SciPy checks them."""

import numpy as np
from scipy.sparse.csgraph import shortest_path

from primlib import graph

NODES = 300

rng = np.random.default_rng(0)
lengths = np.where(rng.random((NODES, NODES)) < 0.01, rng.integers(1, 100, (NODES, NODES)), np.inf)
np.fill_diagonal(lengths, 0)

g = graph.Graph()
distances = g.input("lengths", lengths.shape)
for _ in range(NODES.bit_length()):  # each product doubles the edges that a path may have
    distances = graph.matmul(distances, distances, semiring="min_plus")
g.output("distances", distances)
found = g.compile().run({"lengths": lengths})["distances"]

np.testing.assert_array_equal(found, shortest_path(lengths))
reached = found[np.isfinite(found)]
print(f"{reached.size} of {found.size} pairs are connected, at most {reached.max():.0f} apart. SciPy agrees.")
