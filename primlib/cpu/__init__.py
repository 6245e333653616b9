"""The NumPy reference: every primitive in float64, written to be plainly right.

Each family of ops has a module of its name, whose `REFERENCES` maps the op classes to functions. Such a function takes
the op and its inputs, and returns its outputs, all as float64 arrays in logical dims. `backend` does the layouts, the
types and the attributes around it.
"""
