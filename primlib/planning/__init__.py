"""From an op descriptor to something that runs: implementations, dispatch, tuning and primitives."""
