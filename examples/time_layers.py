"""Time each layer of a classic network, forward and backward, on random images."""

import argparse

import numpy as np
from models import MODELS

import primlib as pl
from primlib import nn


def report(options: argparse.Namespace) -> None:
    network = nn.Network(MODELS[options.model], (3, options.size, options.size))
    trainer = nn.Trainer(network, nn.CrossEntropy(), nn.SGD(0.01, 0.9))
    rng = np.random.default_rng(0)
    x = rng.random((options.batch, *network.dims), np.float32)
    y = rng.integers(0, 10, options.batch)
    program = trainer.program(x, y)
    print(f"{options.model} on {network.engine.name}, batch {options.batch}")
    print(f"arena {program.arena_size / 1e6:.1f} MB, largest live set {program.live_size / 1e6:.1f} MB", flush=True)
    print(trainer.profile(x, y))
    if options.trace:
        program.profile().save_trace(options.trace)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--size", type=int, default=224, help="the height and width of the images")
    parser.add_argument("--trace", metavar="FILE", help="also write a Chrome trace of the kernels")
    options = parser.parse_args()
    if options.batch < 1:
        parser.error(f"--batch is {options.batch}; it must be at least 1")
    try:
        report(options)
    except (pl.Error, OSError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
