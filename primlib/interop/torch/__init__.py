"""PyTorch on primlib: the device "primlib", and the back end of `torch.compile(model, backend="primlib")`."""

from primlib.interop.torch.compiled.settings import LeftToPyTorch
from primlib.interop.torch.compiling import backend
from primlib.interop.torch.device.host import HostFallback
from primlib.interop.torch.device.registration import register

__all__ = ["HostFallback", "LeftToPyTorch", "backend", "register"]
