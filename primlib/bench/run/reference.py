from primlib.bench.check.reference import load, reference  # noqa: F401  # SHIM: use primlib.bench.check.reference
