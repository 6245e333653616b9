"""The code behind tools/coverage, which counts how much of benchdnn's own test files primlib computes."""
