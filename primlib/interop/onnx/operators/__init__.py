"""ONNX's operators as graph operations. Importing a module here enters its operators in the table."""

from primlib.interop.onnx.operators import (  # noqa: F401
    attention,
    detection,
    einsum,
    elementwise,
    fused_layers,
    grid_sample,
    grouped_attention,
    indexing,
    joined_caches,
    layers,
    matrices,
    movement,
    multi_head_attention,
    noise,
    patches,
    qlinear,
    quantization,
    quantized_weights,
    recurrent,
    reductions,
    resize,
    rotary,
    selection,
    signals,
    windows,
)
from primlib.interop.onnx.operators.table import OPERATORS, Context

__all__ = ["ON_CONSTANTS", "OPERATORS", "Context"]

# These are supported only where their inputs are known before the run, as in the arithmetic of shapes.
ON_CONSTANTS = ("Constant", "Compress", "NonZero")
