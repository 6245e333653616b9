"""The products of a language model, on 4-bit weights: s4 in groups of 32 with f16 scales, MXFP4 or NVFP4.

With one row, a run is a program of many products whose weights together exceed the caches several times, as those of
a token do. Each product adds its result to that of the one before, so they run in order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import primlib as pl
from primlib import graph
from primlib.cl.driver.backend import OpenCLBackend
from primlib.cl.driver.opencl import cl
from primlib.dtypes import DTYPES, convert
from tools.comparison.sides import Side
from tools.comparison.suite import Contest, Problem, Suite, UnequalContest

GROUP = 32
CACHES = 3  # the weights of a run are this many times the last-level cache
ROUNDED = 3e-2  # the tolerance between sides that round their activations to 8 bits in different ways
SHAPES = [(576, 576), (576, 192), (576, 1536), (1536, 576), (576, 49152)]  # K and N in SmolLM2-135M
LAYER = [(576, 576), (576, 192), (576, 192), (576, 576), (576, 1536), (576, 1536), (1536, 576)]
TOKEN = LAYER * 30 + [(576, 49152)]
PROMPT_ROWS = 512

Shape = tuple[int, int]
# The type of the values, that of the scales, and the size of a group.
FORMATS = {"s4": ("s4", "f16", GROUP), "MXFP4": ("f4_e2m1", "e8m0", GROUP), "NVFP4": ("f4_e2m1", "f8_e4m3", 16)}

READ_SOURCE = """
kernel void read_all(global const uint16 *data, ulong share, global uint16 *sums) {
  data += get_global_id(0) * share;
  uint16 sum = 0;
  for (ulong i = 0; i < share; ++i) {
    __builtin_prefetch(data + i + 256);
    sum += data[i];
  }
  sums[get_global_id(0)] = sum;
}"""


@dataclass(frozen=True)
class Matrix:
    """Weights (N, K) as 4-bit values and their scales."""

    values: np.ndarray
    scales: np.ndarray
    dtype: str
    group: int

    @property
    def floats(self) -> np.ndarray:
        return self.values.astype(np.float32) * self.scales.astype(np.float32).repeat(self.group, 1)

    @property
    def nbytes(self) -> int:
        return self.values.size // 2 + self.scales.nbytes


@functools.cache
def matrix(shape: Shape, form: str = "s4") -> Matrix:
    (k, n), (dtype, scales_dtype, group) = shape, FORMATS[form]
    rng = np.random.default_rng(shape)
    values = rng.integers(-8, 8, (n, k), np.int8)
    if dtype != "s4":
        values = (values & 15).view(DTYPES[dtype].numpy)
    return Matrix(values, convert(rng.uniform(0.01, 0.02, (n, k // group)), scales_dtype), dtype, group)


def activations(shapes: Sequence[Shape], rows: int) -> dict[str, np.ndarray]:
    return {f"x{k}": np.random.default_rng(k).standard_normal((rows, k), np.float32) for k, _ in shapes}


def primlib_side(engine: pl.Engine, shapes: Sequence[Shape], rows: int, form: str, dynamic_scales: int | None) -> Side:
    """Each product has its own weights. In f32 a few take turns, since those exceed the caches already."""
    inputs = activations(shapes, rows)
    g = graph.Graph()
    xs = {name: g.input(name, x.shape) for name, x in inputs.items()}
    floats = functools.cache(lambda shape, turn: g.constant(matrix(shape).floats.T))
    totals: dict[int, graph.Value] = {}
    for number, (k, n) in enumerate(shapes):
        weights: graph.Value | graph.QuantizedValue
        if form == "f32":
            weights = floats((k, n), number % CACHES)
        else:
            stored = matrix((k, n), form)
            weights = graph.quantized(g, stored.values, stored.scales, dtype=stored.dtype, group=stored.group).T
        product = graph.matmul(xs[f"x{k}"], weights, attr=pl.Attr(dynamic_scales=dynamic_scales))
        totals[n] = totals[n] + product if n in totals else product
    for n, total in totals.items():
        g.output(f"y{n}", total)
    program = g.compile(engine)
    program.run(inputs)
    program.prepare()  # so that the steps share a launch from the next run on
    return Side(
        "primlib in f32" if form == "f32" else "primlib",
        program.execute,
        output=lambda _: tuple(map(program.read, program.outputs)),
        tolerance=ROUNDED if dynamic_scales else 1e-4,
    )


def numpy_oracle(shapes: Sequence[Shape], rows: int, form: str = "s4") -> Side:
    def totals() -> tuple[np.ndarray, ...]:
        inputs = activations(shapes, rows)
        sums: dict[int, Any] = {}
        for k, n in dict.fromkeys(shapes):
            sums[n] = sums.get(n, 0) + shapes.count((k, n)) * (inputs[f"x{k}"] @ matrix((k, n), form).floats.T)
        return tuple(sums.values())

    return Side("NumPy", totals)


def onnxruntime_side(shape: Shape, rows: int, accuracy_level: int) -> Side:
    """MatMulNBits, whose nibbles are the values plus 8. Level 4 rounds the activations to 8 bits."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    (k, n), stored = shape, matrix(shape)
    nibbles = (stored.values + 8).astype(np.uint8).reshape(n, k // GROUP, GROUP)
    arrays = {"w": nibbles[..., ::2] | nibbles[..., 1::2] << 4, "scales": stored.scales.astype(np.float32).ravel()}
    sizes = {"K": k, "N": n, "bits": 4, "block_size": GROUP, "accuracy_level": accuracy_level}
    node = helper.make_node("MatMulNBits", [f"x{k}", *arrays], ["y"], domain="com.microsoft", **sizes)  # type: ignore[arg-type]
    x = helper.make_tensor_value_info(f"x{k}", TensorProto.FLOAT, [rows, k])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [rows, n])
    initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph([node], "product", [x], [y], initializers), opset_imports=opsets, ir_version=8
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    inputs, output = activations([shape], rows), np.empty((rows, n), np.float32)
    binding.bind_cpu_input(f"x{k}", inputs[f"x{k}"])
    binding.bind_output("y", "cpu", 0, np.float32, output.shape, output.ctypes.data)
    return Side("ONNX Runtime", lambda: session.run_with_iobinding(binding), output=lambda _: output, tolerance=ROUNDED)


def readers(engine: pl.Engine, nbytes: int) -> list[Side]:
    """Two ways to do nothing but read so many bytes, each in one launch."""
    backend = engine.backend
    assert isinstance(backend, OpenCLBackend)
    threads = backend.device.compute_units
    share = nbytes // (64 * threads)
    values = np.ones(16 * share * threads, np.float32)
    source = cl.Buffer(backend.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
    sums = cl.Buffer(backend.context, cl.mem_flags.WRITE_ONLY, 64 * threads)
    kernel = cl.Kernel(cl.Program(backend.context, READ_SOURCE).build(), "read_all")
    queue = cl.CommandQueue(backend.context, backend.handle)
    return [
        Side("a reading kernel", lambda: kernel(queue, (threads,), (1,), source, np.uint64(share), sums), queue.finish),
        Side("torch.sum", torch.from_numpy(values).sum),
    ]


def repeated(shapes: Sequence[Shape], engine: pl.Engine, form: str = "s4") -> list[Shape]:
    nbytes = sum(matrix(shape, form).nbytes for shape in shapes)
    return list(shapes) * math.ceil(CACHES * engine.backend.device.cache / nbytes)


def against_f32(shape: Shape, dynamic_scales: int | None, engine: pl.Engine) -> Contest:
    shapes = repeated([shape], engine)
    ours = primlib_side(engine, shapes, 1, "s4", dynamic_scales)
    return Contest(ours, [primlib_side(engine, shapes, 1, "f32", None)], numpy_oracle(shapes, 1))


def against_reading(shapes: Sequence[Shape], form: str, dynamic_scales: int | None, engine: pl.Engine) -> Contest:
    shapes = repeated(shapes, engine, form)
    peers = readers(engine, sum(matrix(shape, form).nbytes for shape in shapes))
    return UnequalContest(primlib_side(engine, shapes, 1, form, dynamic_scales), peers, numpy_oracle(shapes, 1, form))


def against_onnxruntime(shape: Shape, dynamic_scales: int | None, engine: pl.Engine) -> Contest:
    ours = primlib_side(engine, [shape], PROMPT_ROWS, "s4", dynamic_scales)
    peer = onnxruntime_side(shape, PROMPT_ROWS, 4 if dynamic_scales else 1)
    return Contest(ours, [peer], numpy_oracle([shape], PROMPT_ROWS))


ACTIVATIONS = {"s8": GROUP, "f32": None}  # with the dynamic scales that give each


def _narrow_problems() -> Iterator[Problem]:
    for name, group in ACTIVATIONS.items():
        yield Problem(f"1x4096:4096x4096 {name} activations", functools.partial(against_f32, (4096, 4096), group))


def _token_problems() -> Iterator[Problem]:
    for k, n in SHAPES:
        yield Problem(f"1x{k}:{k}x{n}", functools.partial(against_reading, [(k, n)], "s4", GROUP))
    yield Problem("a whole token", functools.partial(against_reading, TOKEN, "s4", GROUP))


def _fp4_problems() -> Iterator[Problem]:
    for form in "MXFP4", "NVFP4":
        for name, group in ACTIVATIONS.items():
            contest = functools.partial(against_reading, [(4096, 4096)], form, group)
            yield Problem(f"1x4096:4096x4096 {form}, {name} activations", contest)


def _prompt_problems() -> Iterator[Problem]:
    for name, group in ACTIVATIONS.items():
        for k, n in dict.fromkeys(LAYER):
            contest = functools.partial(against_onnxruntime, (k, n), group)
            yield Problem(f"{PROMPT_ROWS}x{k}:{k}x{n} {name} activations", contest, flops=2 * PROMPT_ROWS * k * n)


SUITES = [
    Suite("int4", "One row by 4-bit weights, from memory", "primlib in f32", _narrow_problems, position=61),
    Suite("int4-token", "SmolLM2-135M's products for a token", "reading the same bytes", _token_problems, position=62),
    Suite("int4-prompt", "SmolLM2-135M's products for a prompt", "ONNX Runtime", _prompt_problems, position=63),
    Suite("fp4", "One row by 4-bit floats, from memory", "reading the same bytes", _fp4_problems, position=64),
]
