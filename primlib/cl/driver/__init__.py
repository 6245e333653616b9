"""Everything that calls an OpenCL driver: devices, buffers, queues, builds and their caches, launches.

The rest of `primlib.cl` only plans kernels and writes their source, so it works without a device.

Read `backend` first, then `executable`, which launches a plan's kernels, then `compiler` and `program`, which build
and cache them. `plan_cache` keeps what dispatch chose. `pocl`, `pocl_unloading`, `prelude` and `compiler_processes`
only make PoCL's compiles faster and safer. `recording` repeats a whole program's launches, by way of `shared_launch`
and `tasks` on PoCL, and of `command_buffer` elsewhere. `direct_calls` and `thread_pool` run one short plan on PoCL
without a launch.
"""
