# SHIM: use primlib.cl.ops.reduction, .softmax and .prelu
from primlib.cl.ops.prelu import prelu_backward
from primlib.cl.ops.reduction import reduction
from primlib.cl.ops.softmax import softmax_backward, softmax_forward

__all__ = ["prelu_backward", "reduction", "softmax_backward", "softmax_forward"]
