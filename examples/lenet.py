"""Train LeNet-5 on Fashion-MNIST, or on any data set in MNIST's files, and plot the curves."""

import argparse
import math
import time
from pathlib import Path

import numpy as np
from models import lenet5
from rich.progress import Progress

import primlib as pl
from primlib import nn
from primlib.runtime.extras import load

SIZE = 32


def plain_or_compressed(path: Path) -> Path:
    return path if path.is_file() else Path(f"{path}.gz")


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The images from -1 to 1, centred in 32x32, and their labels."""
    images_file = plain_or_compressed(folder / f"{part}-images-idx3-ubyte")
    labels_file = plain_or_compressed(folder / f"{part}-labels-idx1-ubyte")
    images, labels = nn.read_idx_pair(images_file, labels_file)
    if images.ndim != 3 or max(images.shape[1:]) > SIZE:
        raise pl.InvalidArgument(f"the {part} images have dims {images.shape}; each must be grey and within 32x32")
    margins = [((SIZE - size) // 2, (SIZE - size + 1) // 2) for size in images.shape[1:]]
    return np.pad(images, [(0, 0), *margins])[:, None].astype(np.float32) / 127.5 - 1, labels


def train(options: argparse.Namespace) -> None:
    figure = load("matplotlib.figure", extra="plot").Figure(figsize=(9, 3.5), layout="constrained")
    x, y = read(options.folder, "train")
    test_x, test_y = read(options.folder, "t10k")
    network = nn.Network(lenet5(), x.shape[1:], seed=options.seed)
    trainer = nn.Trainer(network, nn.CrossEntropy(), nn.Adam(2e-3))
    if options.checkpoint and options.checkpoint.exists():
        trainer.load(options.checkpoint)
    print(f"{network.summary()}\n\nOn {network.engine.name}")

    curves = []
    with Progress(transient=True) as progress:
        bar = progress.add_task("Training", total=options.epochs * len(x))

        def show_progress(loss: float) -> None:
            progress.update(bar, completed=trainer.epochs * len(x) + trainer.position)

        while trainer.epochs < options.epochs:
            trainer.learning_rate = 1e-3 * (1 + math.cos(math.pi * trainer.epochs / options.epochs))
            start = time.perf_counter()
            loss = trainer.epoch(x, y, options.batch, show_progress)
            seconds = time.perf_counter() - start
            accuracy = np.mean(network.predict(test_x).argmax(1) == test_y)
            curves.append((trainer.epochs, loss, trainer.evaluate(test_x, test_y), 100 * accuracy))
            print(f"epoch {trainer.epochs}: {seconds:.1f} s, loss {loss:.3f}, test accuracy {accuracy:.2%}")
            if options.checkpoint:
                trainer.save(options.checkpoint)
    if not curves:
        print(f"{options.checkpoint} has done {trainer.epochs} epochs already")
        return

    epochs, training, test, accuracies = zip(*curves)
    left, right = figure.subplots(1, 2, subplot_kw={"xlabel": "epoch"})
    left.plot(epochs, training, ".-", epochs, test, ".-")
    left.set(ylabel="loss")
    left.legend(["training", "test"])
    right.plot(epochs, accuracies, ".-")
    right.set(ylabel="test accuracy, %")
    figure.savefig(options.plot)
    print(f"The curves are in {options.plot}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train-images-idx3-ubyte[.gz] and the three other files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default="lenet.png")
    parser.add_argument("--checkpoint", type=Path, help="saved after each epoch, and resumed from if it exists")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error(f"--epochs is {options.epochs}; it must be at least 1")
    try:
        train(options)
    except (pl.Error, OSError, ImportError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
