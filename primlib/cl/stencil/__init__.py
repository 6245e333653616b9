"""Memory-bound window kernels for GPUs. A work-item owns a small box of outputs and holds their inputs in registers."""
