"""Everything that calls an OpenCL driver: devices, buffers, queues, builds and their caches, launches.

The rest of `primlib.cl` only plans kernels and writes their source, so it works without a device.
"""
