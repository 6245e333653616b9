"""The differential fuzzer behind tools/fuzz, which checks every implementation against the reference.

`problem` turns a seed into an op and attributes, with the generators in `products`, `memory_bound` and `samples`.
`check` runs that problem on each implementation, in a process that `worker` keeps, and `log` saves the results.
With --programs, `graphs` turns a seed into a graph instead, and `programs` checks that.
A seed's problem depends on the order in which a generator draws, so a change to that order changes what seeds mean.
"""
