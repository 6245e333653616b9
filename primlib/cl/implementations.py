from primlib.cl.registry import all_built_in  # SHIM: use registry.built_in(kind), all_built_in() or BUILT_IN

IMPLEMENTATIONS = all_built_in()
