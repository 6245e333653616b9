"""3x3 layers against ncnn, which has Winograd. Each of its three tile sizes takes part, and the fastest counts."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import ncnn
import numpy as np

import primlib as pl
from primlib.bench.check.data import Arrays
from primlib.bench.parse.grammar import expand
from primlib.cl.device import Device
from tools.comparison.sides import Side, random_inputs
from tools.comparison.suite import Contest, Problem, Suite, layer_name
from tools.comparison.suites.forward import onednn_convolutions, primlib_inference

TILES = ("23", "43", "63")  # F(2x2, 3x3) and so on
TOLERANCE = 2e-4  # its largest tile rounds more than primlib allows itself


def _problems() -> Iterator[Problem]:
    for network in ("resnet50", "vgg19"):
        for case in expand(["--conv", f"--batch={network}"]):
            if case.op.weights.dims[2:] == (3, 3):
                yield Problem(layer_name(case), partial(against_ncnn, case.op), case.count, case.flops)


def against_ncnn(op: pl.ConvForward, engine: pl.Engine) -> Contest:
    inputs = random_inputs(op)
    ours = primlib_inference(op, engine, inputs)
    peers = [_ncnn_convolution(op, inputs, engine.backend.device, tile) for tile in TILES]
    return Contest(ours, peers, onednn_convolutions(op, inputs)[0])


def _ncnn_convolution(op: pl.ConvForward, inputs: Arrays, device: Device, tile: str) -> Side:
    """Make ncnn's side for one tile size.

    The layer is called directly, on data in ncnn's own packing, because ncnn's extractor would copy both ends.
    It needs no pool of its own: `prepare_peers` makes the C library keep freed memory.
    """
    net = ncnn.Net()
    options = net.opt
    options.num_threads = device.compute_units
    options.use_vulkan_compute = False
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"):
        setattr(options, f"use_{option}", False)
    for other in TILES:
        setattr(options, f"use_winograd{other}_convolution", other == tile)
    _load(net, op, inputs)
    image = inputs["src"][0].copy()
    packing = next(size for size in (16, 8, 4, 1) if size <= device.lanes and len(image) % size == 0)
    src = ncnn.convert_packing(ncnn.Mat(image).clone(), packing)
    dst = ncnn.Mat()
    # By position, a Mat would pass for a sequence of them, and reach another overload.
    run = partial(net.layers()[1].forward, bottom_blob=src, top_blob=dst, opt=options)

    def output(_: int, keep_alive: object = net) -> np.ndarray:  # the layer does not hold its net
        return np.array(ncnn.convert_packing(dst, 1))[None]

    return Side("ncnn", run, output=output, tolerance=TOLERANCE, detail=tile)


def _load(net: ncnn.Net, op: pl.ConvForward, inputs: Arrays) -> None:
    """Give the net one convolution. ncnn numbers its parameters: outputs, kernel, stride, padding, bias, weights."""
    axis = op.axes[0]
    fields = {0: op.group_outputs, 1: axis.kernel, 3: axis.stride, 4: axis.before, 5: 1, 6: op.weights.size}
    settings = " ".join(f"{key}={value}" for key, value in fields.items())
    net.load_param_mem(f"7767517\n2 2\nInput image 0 1 src\nConvolution conv 1 1 src dst {settings}\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.bin")
        path.write_bytes(bytes(4) + inputs["weights"].tobytes() + inputs["bias"].tobytes())  # a tag of 0 means f32
        net.load_model(str(path))


SUITES = [Suite("ncnn", "3x3 layers of both, batch 1", "ncnn", _problems, position=30)]
