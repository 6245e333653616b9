"""Turning a command line into cases.

`tokens` splices in the batch files, `grammar` reads options and problems from left to right and makes a `Case` for
each combination, and `selection` picks those that a run takes. `replay` makes command lines from a verbose log.
"""
