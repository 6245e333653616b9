"""Forward convolutions that have no size in their source, so that the layers of a network share a few programs.

These kernels stand in for direct_cpu.py's until those have compiled. They read the same packed weights and add their
terms in the same order, so the results have the same bits. That order is taken from direct_cpu.py's own plan.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.runtime_dims import known_of
from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_cpu.direct_vector import DirectVectorKernel
from primlib.cl.cores.gemm_cpu.gemm import CpuGemm
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.direct_cpu import direct_cpu
from primlib.cl.ops.conv.matrices import as_matrix, has_layout, pixels_of, window_scalars
from primlib.cl.ops.conv.support import has_varying_image
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.expr import Expr
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require
from primlib.primitives.conv import ConvForward

ROWS = 6  # the pixels of a tile
VECTORS = 2  # of channels in a tile, whose 12 accumulators then fit the 16 registers of AVX2
CHUNK = 16 * ROWS  # the pixels that pass over the weights of a tile's channels while those are in the cache
_ENDS_IN_NO_PRODUCT = ("variable", "constant", "add", "sub", "where", "minimum", "maximum")  # operations of a formula


@dataclass(frozen=True)
class SharedKernel:
    """All that the source depends on. The epilogue's tensors are matrices, with a row for each pixel."""

    epilogue: Epilogue
    lanes: int


@implementation("cl:conv:shared_cpu")
def shared_cpu(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require(len(op.axes) == 2 and not has_varying_image(op), "needs a 2D image of fixed size")
    exact = next(iter(direct_cpu.plans(op, attr, device)))
    descs = exact.descs
    require(all(desc.dtype == "f32" for desc in descs.values()) and not attr.quants, "needs f32 and no scales")
    for name in "src", "dst":
        require(has_layout(descs[name], "acdb"), f"{name} is {descs[name]}; needs acdb")
    decisions = exact.launches[-1].plan
    require(not decisions.arithmetic.dot, f"fpmath is {attr.fpmath}; needs products in f32")
    epilogue = Epilogue.of(descs, attr, op=op)
    require(_rounds_one_way(epilogue.formula), "a post-op adds a product that a compiler may round in two ways")
    kernel = SharedKernel(epilogue.map_tensors(lambda tensor: as_matrix(tensor, descs["dst"])), device.lanes)
    if isinstance(decisions, CpuGemm):
        yield Plan(descs, (_gemm_launch(op, descs, kernel, decisions, device),), "gemm")
    else:
        require(len(exact.launches) == 1, "the exact kernel reads a padded copy; needs at least 16 channels")
        yield Plan(descs, (_depthwise_launch(op, descs, kernel, decisions, device),), "depthwise")


def _gemm_launch(op: ConvForward, descs: Descs, kernel: SharedKernel, gemm: CpuGemm, device: Device) -> Launch:
    """The exact kernel sums each block of K by itself, and adds the blocks up. So does this one."""
    require(op.groups == 1, f"groups is {op.groups}; needs 1, or a depthwise convolution")
    nr = gemm.tile.nr
    require(nr % kernel.lanes == 0, f"dst has {op.group_outputs} channels; needs over {kernel.lanes // 2}")
    panels = f"aBdec{nr}b" if op.has_group_dim else f"Acdb{nr}a"
    require(has_layout(descs["weights"], panels), f"weights is {descs['weights']}; needs {panels}")
    _require_order_of_weights(gemm.contraction, nr)
    k_size = gemm.contraction.k
    pairs = ceil_div(op.group_outputs, VECTORS * kernel.lanes)
    parts = ceil_div(pixels_of(descs["dst"]), CHUNK) * pairs
    scalars = {"parts": parts, "nr": nr, "kc": gemm.block.kc, "k_period": gemm.block.k_period or k_size}
    threads = min(parts, device.compute_units)
    zeros = Tensor("zeros", MemoryDesc((threads, op.group_inputs)), writes=True, scratch=0)
    return _launch("shared_gemm_cpu", op, descs, kernel, threads, scalars, zeros)


def _depthwise_launch(
    op: ConvForward, descs: Descs, kernel: SharedKernel, exact: DirectVectorKernel, device: Device
) -> Launch:
    """The exact kernel adds the taps one after another, and leaves out those in the padding. So does this one."""
    require(op.group_inputs == op.group_outputs == 1, "needs one input and one output channel in each group")
    require(op.groups >= kernel.lanes, f"groups is {op.groups}; needs at least {kernel.lanes}")
    groups_last = "decba" if op.has_group_dim else "cdba"
    require(has_layout(descs["weights"], groups_last), f"weights is {descs['weights']}; needs {groups_last}")
    require(exact.chains == 1 and not exact.is_dot, "the exact kernel keeps each sum in parts; needs a larger image")
    _require_order_of_weights(exact.contraction, op.groups)
    require(not kernel.epilogue.reads_output, "has a sum post-op, which vectors that overlap would add twice")
    return _launch("shared_depthwise_cpu", op, descs, kernel, min(pixels_of(descs["dst"]), device.compute_units), {})


def _require_order_of_weights(exact: Contraction, step: int) -> None:
    """Decline unless the exact kernel takes its terms in the order in which the weights lie, `step` apart."""
    is_in_order = exact.k == 1 or exact.b.offset.stride_along("k") == step
    require(is_in_order, "the exact kernel takes the taps in another order; needs a wider image")


def _launch(
    name: str,
    op: ConvForward,
    descs: Descs,
    kernel: SharedKernel,
    threads: int,
    own_scalars: Mapping[str, int],
    *scratch: Tensor,
) -> Launch:
    scalars = {"pixels": pixels_of(descs["dst"]), "inputs": op.src.dims[1], "outputs": op.dst.dims[1], **own_scalars}
    scalars |= window_scalars(op, "hw")
    epilogue = kernel.epilogue
    tensors = Tensor("src", descs["src"].fixed()), Tensor("weights", descs["weights"]), *scratch, *epilogue.tensors
    key = epilogue.formula, *map(known_of, epilogue.tensors), kernel.lanes
    return Launch(f"ops/conv/{name}.cl.mako", kernel, tensors, (threads,), (1,), scalars, wide=True, source_key=key)


def _rounds_one_way(formula: Expr) -> bool:
    """Whether a compiler has no choice in fusing a product with a sum, whatever loops surround the formula.

    It has one if both terms are products, or if it can move a product out of a loop, as that does not use `value`.
    """
    for node in formula.nodes():
        if node.op in ("add", "sub"):
            products = [term for term in node.args if term.op not in _ENDS_IN_NO_PRODUCT]
            if len(products) > 1 or any("value" not in product.variables() for product in products):
                return False
    return True
