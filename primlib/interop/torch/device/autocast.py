"""`torch.autocast("primlib")`. Products run in f16 or bf16, and sums, norms and losses in f32, as they do on CUDA."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from primlib.interop.torch.aten.table import overload
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device.devices import NAME
from primlib.interop.torch.device.planning import tree_leaves, tree_map
from primlib.interop.torch.device.tensors import is_on_device

IN_LOW_PRECISION = """
    addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv1d.padding conv2d conv2d.padding conv3d conv3d.padding
    conv_transpose1d conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot
    linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention
"""
IN_F32 = """
    acos asin binary_cross_entropy binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss cosine_similarity
    cross_entropy_loss dist erfinv exp expm1 group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm log
    log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm
    nll_loss nll_loss2d pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rms_norm
    rsqrt sinh smooth_l1_loss soft_margin_loss softplus tan triplet_margin_loss
    cumprod cumsum linalg_vector_norm log_softmax.int prod prod.dim_int softmax.int sum sum.dim_IntList
"""
IN_WIDEST = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"

_WITHOUT_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)


def _is_eligible(x: Any) -> bool:
    return is_on_device(x) and x.is_floating_point() and x.dtype != torch.float64


def _widest(arguments: Any) -> Any:
    dtypes = {x.dtype for x in tree_leaves(arguments) if _is_eligible(x)}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _run(op: Any, choose: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
    dtype = choose((args, kwargs))
    with torch._C._ExcludeDispatchKeyGuard(_WITHOUT_AUTOCAST):
        args, kwargs = tree_map(lambda x: x.to(dtype) if _is_eligible(x) else x, (args, kwargs))
        return op(*args, **kwargs)


def kernels() -> dict[Any, Callable[..., Any]]:
    """For each operator that autocast changes, the function that converts its tensors and calls it."""
    policies: dict[str, Callable[[Any], Any]] = {
        IN_LOW_PRECISION: lambda _: torch.get_autocast_dtype(NAME),
        IN_F32: lambda _: torch.float32,
        IN_WIDEST: _widest,
    }
    return {
        op: functools.partial(_run, op, choose)
        for names, choose in policies.items()
        for op in filter(None, map(overload, names.split()))
    }
