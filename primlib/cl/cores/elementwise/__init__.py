"""The core for maps: primitives that compute each output element on its own, from eltwise and reorder to resampling.

A primitive describes what to compute as `Part`s (part.py). A part is a domain of coordinates and an epilogue, which is
a formula over tensors. The core chooses a *sweep* for each part (sweep.py, vector.py), which is the order of the visit
and the vector width, and each.cl.mako prints its loops.

Take dst = src + bias, with src of 8 x 100 x 388 and a bias of 1 x 1 x 388. Along the last dim all three tensors advance
together, but the bias does not follow the others into the next row. So on a CPU a *run* is 388 elements, and 800 rows
are shared out among the threads:

    for row in this thread's share of 800 rows:
        for item in range(24):                          # vectors of 16
            dst[row * 388 + item * 16 ...] = src[row * 388 + item * 16 ...] + bias[item * 16 ...]
        for position in range(384, 388):                # the tail
            dst[row * 388 + position] = src[row * 388 + position] + bias[position]

On a GPU each of 77,600 work-items takes one vector of 4:

    dst[item * 4 ...] = src[item * 4 ...] + bias[item % 97 * 4 ...]

Had the 8 and the 100 been varying dims, both kernels would be the same, because only `count` depends on them. Had the
388 been one, it would be a launch argument, and so would the strides around it (see threads/loops.py).

A primitive that is a formula of its inputs needs only `describe_formula`: see ops/sum.py. One that moves elements gives
a tensor other coordinates as a `RemappedTensor`: see ops/shuffle.py. `Part.with_lookup` takes a coordinate from a
tensor of indices. Only a primitive that computes more than that brings a template, as gather's gradient does.
"""
