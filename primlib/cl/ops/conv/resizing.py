"""The formulas of a CPU's convolution of a signal, by which a new length needs no planning."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from primlib.attr import Attr
from primlib.cl.formulas import NoFormula, launch_formulas, or_none, symbolic_dims, tensor_formulas
from primlib.cl.ops.conv.padded_cpu import PaddedCopy
from primlib.cl.plan import Launch, Tensor
from primlib.primitives.conv import ConvForward, ConvOp
from primlib.runtime.plan import LaunchFormulas


@or_none
def signal_formulas(
    op: ConvOp, attr: Attr, padded: PaddedCopy | None, launches: Sequence[Launch]
) -> Iterator[LaunchFormulas]:
    """The formulas of a forward convolution along one axis: those of its padded copy, if any, and of its GEMM.

    With a stride of 1, the margins of the copy are the same at every length. The threads that share the longest signal
    of a class also share the shorter ones.
    """
    if not isinstance(op, ConvForward) or len(op.axes) != 1 or op.axes[0].stride != 1:
        raise NoFormula
    dims = {name: symbolic_dims(desc) for name, desc in (op.descs | attr.operands).items() if desc.varying}
    if not {"src", "dst"} <= dims.keys():
        raise NoFormula
    images, channels, length = dims["src"]
    if any(desc.is_blocked for desc in (op.src, op.dst)):
        raise NoFormula
    gemm = launches[-1]
    tensors = list(gemm.tensors)
    if padded:
        [(before, after)] = padded.margins
        padded_length = before + length + after
        dims[padded.copy.name] = [images, channels, padded_length]
        scalars = tensor_formulas(launches[0].tensors, dims)
        scalars |= {"lines": images * (channels // padded.pixel), "length": padded_length * padded.pixel}
        scalars |= {"start": before * padded.pixel, "span": length * padded.pixel}
        yield launch_formulas(launches[0], scalars)
        dims["src"] = dims[padded.copy.name]  # the GEMM's offsets were worked out with the copy as its src
        tensors.append(Tensor("src", padded.copy.desc))
    along_n, along_m, _ = gemm.grid
    scalars = {**tensor_formulas(tensors, dims), "m_size": dims["dst"][2]}
    yield launch_formulas(gemm, scalars, (along_n, along_m, images * op.groups))
