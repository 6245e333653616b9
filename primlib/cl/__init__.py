"""The OpenCL back end, from the bottom up.

`index`, `plan` and `device` are what a planner works with. `codegen` turns a plan's launches into OpenCL C. `cores`
holds the kernel structures that several primitives share, and `ops` the implementations of each primitive. `registry`
finds them for dispatch, `calls` renders a plan's launches, and `driver` compiles and runs those.
"""
