from primlib.bench.parse.case import Case, Skipped  # noqa: F401  # SHIM: use primlib.bench.parse.case
