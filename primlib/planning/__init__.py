"""From an op descriptor to something that runs.

An `implementation` turns a problem into plans, or declines it with a reason (`require`). `dispatch` asks an engine's
implementations in order, consults the `tuning` file, and records its choice in a `PrimitiveDesc`. A `primitive` is that
plan compiled: it checks its `arguments` and enqueues the launches. A `bound` call repeats that with less work.
"""
