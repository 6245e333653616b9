"""ONNX models as graph programs."""

from primlib.interop.onnx.model import Model, load

__all__ = ["Model", "load"]
