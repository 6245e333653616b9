from primlib.cl.ops.eltwise.planner import describe  # noqa: F401  # SHIM: use IMPLEMENTATIONS of the family's module
