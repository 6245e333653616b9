"""Recurrent layers, as matrix products and formulas.

forward.py and backward.py describe a problem as a `Recurrence` (recurrence.py), which knows no device. For an LSTM:

    copy src_layer and the first states into buffers of floats, in the order in which each direction visits them
    for each layer and direction:                           # a pass
        gates = all steps' inputs @ weights_layer           # one GEMM for the whole sequence
        for each step:
            sums = state @ weights_iter                     # a stage: a product,
            state, cell = formulas of sums, gates and cell  # and formulas of its results
    copy the buffers into dst_layer and the last states

So only the copies deal with types, layouts and directions. A step of a GRU has two stages, because its second product
needs the result of its first. The layer, the direction, the step, the length and the batch are all launch arguments,
so the kernels serve every pass and every length.

composed.py runs each stage as a GEMM and a map, on any device. fused_cpu.py has one kernel for whole stages.
"""

from primlib.cl.ops.rnn.composed import rnn_gemm, rnn_ref
from primlib.cl.ops.rnn.fused_cpu import fused_cpu
from primlib.primitives.rnn import RnnBackward, RnnForward

IMPLEMENTATIONS = {kind: [fused_cpu, rnn_gemm, rnn_ref] for kind in (RnnForward, RnnBackward)}
