"""The arithmetic of the service benchmark, on made-up times."""

from types import SimpleNamespace

import numpy as np

from tools.comparison.server import tokens
from tools.comparison.service import random_shapes, warm_lines


def served(side, load, *seconds):
    return SimpleNamespace(side=side, load_seconds=load, seconds=np.array(seconds), megabytes=1)


def test_the_faster_peer_sets_the_ratio_and_the_stalls():
    servers = [served("ours", 1, 0.33, 0.07), served("slow", 0, 0.2, 0.4), served("fast", 0.5, 0.1, 0.1)]
    *_, speed, stalls = warm_lines(servers)
    assert speed == "speed over fast: 0.50x, and 0.43x with the load"
    assert stalls.endswith(": number 1 (330 ms against 100)")


def test_the_requests_span_the_ranges_and_are_padded():
    batches, lengths = zip(*random_shapes(0, 5000))
    assert (min(batches), max(batches), min(lengths), max(lengths)) == (1, 16, 5, 256)
    mask = tokens(16, 40)["attention_mask"]
    assert mask[:, :20].all() and not mask.all()
