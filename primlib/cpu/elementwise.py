from primlib.cpu.arrays import evaluate  # noqa: F401  # SHIM: use primlib.cpu.arrays
