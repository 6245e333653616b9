"""SHIM: use primlib.cl.calls."""

from primlib.cl.calls import KernelCall, kernel_calls

Step = KernelCall
steps = kernel_calls
KernelCall.places = property(lambda call: call.locations)  # type: ignore[attr-defined]
