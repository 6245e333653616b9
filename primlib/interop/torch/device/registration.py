"""`register`, which hands the device to PyTorch."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any

from primlib.errors import Unimplemented, check_type
from primlib.interop.torch.aten.table import RULES
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device import (  # noqa: F401
    attention,
    autocast,
    collectives,
    copying,
    forms,
    gradients,
    module,
    optimizers,
    recurrent,
    selecting,
)
from primlib.interop.torch.device.devices import DEVICES, NAME
from primlib.interop.torch.device.dispatch import KERNELS, kernel_for
from primlib.runtime import settings
from primlib.runtime.engine import Engine
from primlib.runtime.loading import count_opencl_devices

KEY = "PrivateUse1"  # PyTorch's slot for a device that it does not know
HOOKS = (
    "utils.backend_registration._setup_privateuseone_for_python_backend",
    "_C._acc.create_empty_tensor",
    "_C._construct_storage_from_data_pointer",
    "UntypedStorage._swap_data_ptr_",
)
# These rules are for compiled graphs. PyTorch's own kernels make views, or call `empty` and `copy_`.
_NOT_EAGER = ("clone", "copy", "lift_fresh_copy", "_unsafe_view", "unsafe_split")

# These stand ahead of autograd, which sees the operators that they call.
_COMPOSED: dict[str, Callable[..., Any]] = {
    "scaled_dot_product_attention": attention.scaled_dot_product_attention,
    "_thnn_fused_lstm_cell": recurrent.lstm_cell,
    "_thnn_fused_gru_cell": recurrent.gru_cell,
    "_has_compatible_shallow_copy_type": copying.may_take_data,
    "convolution_overrideable": torch.ops.aten.convolution.default,
}

_libraries: list[Any] = []  # a kernel stays registered for as long as its library lives
_lock = threading.Lock()


def register(engine: Engine | str | None = None) -> Any:
    """Add the device "primlib" to PyTorch, with an index for each OpenCL device, and return "primlib:0".

    Given an engine, it returns the device that runs on that one, under a new index if need be.
    """
    if engine is not None:
        engine = Engine(engine) if isinstance(engine, str) else check_type("engine", engine, Engine)
    with _lock:
        if not _libraries:
            _check_pytorch()
            DEVICES.engines = _first_engines(engine)
            _install()
    return torch.device(NAME, 0 if engine is None else DEVICES.add(engine))


def _check_pytorch() -> None:
    for hook in HOOKS:
        if functools.reduce(lambda owner, name: getattr(owner, name, None), hook.split("."), torch) is None:
            raise Unimplemented(
                f"PyTorch {torch.__version__} lacks torch.{hook}, which a device in Python needs; "
                "install PyTorch 2.13, or use torch.compile(backend='primlib') on CPU tensors"
            )
    owner = torch._C._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise Unimplemented(f"PyTorch has room for one added device, and {owner!r} has taken it")


def _first_engines(given: Engine | None) -> list[Engine | str]:
    """PRIMLIB_ENGINE's engine, or else every OpenCL device. Without either, a given engine is the only one."""
    if settings.engine_kind() not in (None, "auto"):
        return [Engine()]
    count = count_opencl_devices(settings.num_threads())
    if not count:
        return [given or Engine("opencl")]  # which says what to install
    return [f"opencl:{index}" for index in range(count)]


def _install() -> None:
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(NAME, module)
    copying.allow_new_storages()
    operators = torch.library.Library("aten", "IMPL")
    others = torch.library.Library("_", "IMPL")
    _libraries.extend([operators, others, attention.define_operators()])
    for name, function in copying.STORAGE_KERNELS.items():
        operators.impl(name, function, KEY)
    for op in _eager_operators():
        operators.impl(op, kernel_for(op), KEY)
    others.fallback(lambda op, *args, **kwargs: kernel_for(op)(*args, **kwargs), KEY)
    for key in KEY, "Autograd" + KEY:
        for name, function in _COMPOSED.items():
            operators.impl(name, function, key)
    torch.backends.mha.set_fastpath_enabled(False)  # it needs nested tensors and kernels in C++
    operators.impl("_pin_memory", lambda x, device=None: x.clone(), "CPU")  # the device takes any memory of the host
    for op, function in optimizers.kernels().items():
        operators.impl(op, function, KEY)
    for op, function in autocast.kernels().items():
        operators.impl(op, function, "Autocast" + KEY)
    others.fallback(torch.library.fallthrough_kernel, "Autocast" + KEY)
    if torch.distributed.is_available():
        _libraries.append(collectives.install(KEY))


def _eager_operators() -> list[Any]:
    """The operators that get a kernel of their own. The others reach the fallback, or PyTorch composes them."""
    aten = torch.ops.aten
    found = [aten.view.default, aten.as_strided.default, aten._reshape_alias.default]
    for op in dict.fromkeys([*RULES, *KERNELS]):
        if op.namespace != "aten" or op.is_view or op.overloadpacket.__name__ in _NOT_EAGER + optimizers.FUSED:
            continue
        is_factory = any(formal.name == "device" for formal in op._schema.arguments)
        if not is_factory:
            found += [op, *forms.derived_forms(op)]
    return [op for op in found if not _is_composed(op)]


def _is_composed(op: Any) -> bool:
    """Whether autograd differentiates the operator by its parts on the CPU too. A kernel would hide those."""
    keys = torch._C.DispatchKey
    has_kernel = op.has_kernel_for_dispatch_key
    return bool(has_kernel(keys.CompositeImplicitAutograd) and not has_kernel(keys.CPU))
