"""SHIM: use primlib.cl.calls."""

from primlib.cl.calls import kernel_calls

steps = kernel_calls
