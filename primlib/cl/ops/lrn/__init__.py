"""Local response normalization.

`generic.py` takes every problem. The fast implementations, `vector_cpu.py` and `vector_gpu.py`, give the rules in
`rules.py` to the stencil core. All of them take their arithmetic from `formulas.py`.
"""

from primlib.cl.ops.lrn.generic import lrn_backward_ref, lrn_forward_ref
from primlib.cl.ops.lrn.vector_cpu import lrn_cpu
from primlib.cl.ops.lrn.vector_gpu import lrn_gpu
from primlib.primitives.lrn import LrnBackward, LrnForward

IMPLEMENTATIONS = {
    LrnForward: [lrn_gpu, lrn_cpu, lrn_forward_ref],
    LrnBackward: [lrn_gpu, lrn_cpu, lrn_backward_ref],
}
