"""The back end of `torch.compile(model, backend="primlib")`."""

from primlib.interop.torch.compiling import LeftToPyTorch, backend

__all__ = ["LeftToPyTorch", "backend"]
