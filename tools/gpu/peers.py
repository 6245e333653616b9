"""What a problem is timed against: PyTorch's library for the device, CLBlast, or a copy of as many bytes."""

from __future__ import annotations

import contextlib
import ctypes
import ctypes.util
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import primlib as pl
from primlib.primitives.conv import ConvOp

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "s8": torch.int8}
FUSED_ATTENTION = {
    "FlashAttention": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
}
Burst = Callable[[], None]


@dataclass(frozen=True)
class Peer:
    name: str
    burst: Callable[[int], Burst]  # makes a function that runs the problem so many times, and waits
    result: np.ndarray | None = None


def peers(pd: pl.PrimitiveDesc, inputs: dict[str, np.ndarray], nbytes: int) -> list[Peer]:
    """Every way that the peer has; the report takes the fastest. TF32 is on only where `fpmath` allows it to us."""
    on_cpu = pd.engine.backend.device.is_cpu
    if not on_cpu and not torch.cuda.is_available():
        return _clblast(pd, inputs)
    where = "cpu" if on_cpu else "cuda"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = pd.attr.fpmath != "strict"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    op = pd.op
    if not _is_product(op):
        source = torch.rand(nbytes // 8, device=where)
        target = torch.empty_like(source)
        return [Peer("copy", _bursts(lambda: target.copy_(source), where))]
    types = {op.descs[name].dtype for name in inputs}
    if not types <= TYPES.keys() or ("s8" in types and not isinstance(op, pl.Matmul)):
        return []
    tensors = {
        name: torch.from_numpy(x.astype("f4")).to(where, TYPES[op.descs[name].dtype]) for name, x in inputs.items()
    }
    if isinstance(op, pl.Attention):
        return _attention(op, tensors, where)
    if isinstance(op, pl.Matmul):
        a, b = (_laid_out(tensors[name], pd.descs[name]) for name in ("src", "weights"))
        multiply = torch._int_mm if "s8" in types else torch.matmul
        return [_peer("PyTorch" if on_cpu else "cuBLAS", lambda: multiply(a, b), where), *_clblast(pd, inputs)]
    formats = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}
    library = "PyTorch" if on_cpu else "cuDNN"
    return [_peer(f"{library} {name}", _conv(op, tensors, form), where) for name, form in formats.items()]


def warm_up(on_cpu: bool) -> None:
    """Load the libraries, which takes seconds."""
    if not on_cpu and torch.cuda.is_available():
        image = torch.ones(1, 8, 8, 8, device="cuda")
        torch.conv2d(image @ image, image)


def _is_product(op: object) -> bool:
    """Depthwise convolution is bound by memory, like the primitives without products."""
    return isinstance(op, (pl.Matmul, pl.Attention)) or (isinstance(op, ConvOp) and op.groups == 1)


def _attention(op: pl.Attention, tensors: dict[str, torch.Tensor], where: str) -> list[Peer]:
    """Each of PyTorch's fused kernels that takes the problem."""
    factors = [tensors[name] for name in ("query", "key", "value")]

    def attend(kernel: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(kernel):
            return scaled_dot_product_attention(*factors, is_causal=bool(op.causal), enable_gqa=op.sharing[-1] > 1)

    found = []
    for name, kernel in FUSED_ATTENTION.items():
        with contextlib.suppress(RuntimeError):  # how PyTorch says that this kernel does not take the problem
            found.append(_peer(name, functools.partial(attend, kernel), where))
    return found


def _laid_out(tensor: torch.Tensor, desc: pl.MemoryDesc) -> torch.Tensor:
    return torch.empty_strided(desc.dims, desc.strides, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


def _conv(op: ConvOp, tensors: dict[str, torch.Tensor], form: torch.memory_format) -> Callable[[], torch.Tensor]:
    model = next(iter(tensors.values()))
    x, w, y = (
        (tensors[name] if name in tensors else model.new_empty(op.descs[name].dims)).contiguous(memory_format=form)
        for name in op.roles
    )
    geometry = op.strides, [axis.before for axis in op.axes], op.dilation
    if isinstance(op, pl.ConvForward):
        return lambda: torch.conv2d(x, w, None, *geometry)
    wanted = int(isinstance(op, pl.ConvBackwardWeights))
    mask = [not wanted, bool(wanted), False]
    return lambda: torch.ops.aten.convolution_backward(y, x, w, None, *geometry, False, [0, 0], 1, mask)[wanted]


def _peer(name: str, call: Callable[[], torch.Tensor], where: str) -> Peer:
    return Peer(name, _bursts(call, where), call().float().cpu().numpy())


def _bursts(call: Callable[[], object], where: str) -> Callable[[int], Burst]:
    """On a GPU a burst is a CUDA graph, so that the peer pays for no Python and no launch gaps."""

    def make(count: int) -> Burst:
        def repeat() -> None:
            for _ in range(count):
                call()

        if where == "cpu":
            return repeat
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            repeat()
        return lambda: (graph.replay(), torch.cuda.synchronize())[1]

    return make


def _clblast(pd: pl.PrimitiveDesc, inputs: dict[str, np.ndarray]) -> list[Peer]:
    """SGEMM on the same OpenCL device, for a row-major f32 matmul, if the library is installed."""
    path = ctypes.util.find_library("clblast")
    if not path or not isinstance(pd.op, pl.Matmul) or any(d != pl.MemoryDesc(d.dims[:2]) for d in pd.descs.values()):
        return []
    sgemm, queue = ctypes.CDLL(path).CLBlastSgemm, pd.engine.backend.queue()
    a, b = (pl.Memory.from_numpy(inputs[name], pd.engine) for name in ("src", "weights"))
    c = pl.Memory.from_numpy(np.zeros(pd.descs["dst"].dims, "f4"), pd.engine)
    row_major, as_is, size, real = 101, 111, ctypes.c_size_t, ctypes.c_float

    def matrix(memory: pl.Memory) -> tuple[object, ...]:
        return ctypes.c_void_p(memory.buffer.handle.int_ptr), size(0), size(memory.desc.dims[1])

    def repeat(count: int) -> None:
        sizes, handle = map(size, (*c.desc.dims, a.desc.dims[1])), ctypes.c_void_p(queue.handle.int_ptr)
        arguments = [*sizes, real(1), *matrix(a), *matrix(b), real(0), *matrix(c), ctypes.byref(handle), None]
        for _ in range(count):
            if status := sgemm(row_major, as_is, as_is, *arguments):
                raise RuntimeError(f"CLBlastSgemm returned {status}")
        queue.finish()

    repeat(1)
    return [Peer("CLBlast", lambda count: lambda: repeat(count), c.to_numpy())]
