"""The implementations of each family of primitives. Most describe their problem to a core.

Each module or package here is named after an `Op.family`, and has `IMPLEMENTATIONS`: for each class of op in the
family, the implementations in the order in which dispatch asks them. The last is generic, and takes every problem.
"""
