"""How much of benchdnn's own test files primlib computes. `tools/coverage` runs it."""
