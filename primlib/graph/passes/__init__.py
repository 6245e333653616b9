"""Rewrites that make a graph cheaper to run. Each changes the graph that it is given, through a `Rewriter`.

`pipeline` lists them in order. They run once for all sizes, so none may assume anything of a symbolic dim.
"""
