"""The gradient of attention. The scores are computed again and never stored, so the scratch is 3 floats for each query.

With P for the softmax's weights, and leaving out dropout:

    mean_diff = sum(diff_dst * dst) along each row          # equal to the sum of P * (diff_dst @ value.T)
    diff_scores = P * (diff_dst @ value.T - mean_diff)
    diff_query = scale * diff_scores @ key                  # a sum over the keys
    diff_key = scale * diff_scores.T @ query                # sums over the queries
    diff_value = P.T @ diff_dst

Each sum has one owner, which adds its terms in order, so results repeat bit for bit. That takes two launches, each for
one *side* of the scores. The first *holds* some queries and lets the keys *pass* by them. It writes diff_query, and
leaves the *statistics* of each query in scratch: the base and the inverse total of its softmax, and its mean_diff. The
second holds some keys, lets the queries of every head that shares them pass by, and writes diff_key and diff_value.

The two sides mirror each other, so each implementation has one template for both. `side.py` names their parts.
"""

from primlib.cl.ops.attention.backward.generic import backward_ref
from primlib.cl.ops.attention.backward.panel_cpu import backward_cpu
from primlib.cl.ops.attention.backward.tiled_gpu import backward_gpu

LISTED = [backward_gpu, backward_cpu, backward_ref]
