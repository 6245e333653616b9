"""Turns a launch into OpenCL C.

`render` runs the launch's template, which prints the kernel's body. The template calls `io`, an `Emitter`, for each
access to a tensor. For f16 elements at the offset `item * 8 + lanes(8)` on a CPU,

    ${io.load(src, offset, 8)}    prints    f16_to_float8(f16_load8(src + (item * 8)))

and the emitter notes that the kernel needs those two helper functions of convert.cl.mako. A result leaves through
`io.finish`, which applies the `Epilogue`: scales, bias and post-ops as one formula, which `printer` turns into a C
function. Lastly kernel.cl.mako puts the helpers and the kernel's signature around the body, and `tidy` lays it out.
"""
