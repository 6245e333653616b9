"""Train LeNet-5 on several ranks: mpiexec -n 2 python examples/data_parallel.py [FOLDER]"""

import argparse
from pathlib import Path

import numpy as np
from lenet import read
from models import lenet5

from primlib import nn
from primlib.interop import mpi

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, nargs="?", help="holds MNIST's files; without it, the data is made up")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--batch", type=int, default=128, help="the samples of all ranks together")
parser.add_argument("--checkpoint", type=Path)
options = parser.parse_args()

if options.folder:
    x, y = read(options.folder, "train")
else:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(257, 1, 32, 32))
    y = rng.integers(10, size=257)
network = nn.Network(lenet5(), x.shape[1:], mpi.engine())
trainer = mpi.Trainer(network, nn.CrossEntropy(), nn.SGD(0.05, 0.9))
print(f"rank {trainer.comm.rank} is on {trainer.network.engine.name}", flush=True)
for epoch in range(1, options.epochs + 1):
    loss = trainer.epoch(x, y, options.batch)
    if trainer.comm.rank == 0:
        print(f"epoch {epoch}: loss {loss:.4f}", flush=True)
if options.checkpoint:
    trainer.save(options.checkpoint)
