"""Engines, memories and streams: where data lives and where work is queued.

An `Engine` stands for a device, a `Memory` for a tensor on it, and a `Stream` for an in-order queue of work. They
reach the device through the protocols in `backend`. `plan` describes the work that a back end runs. Choosing a plan for
a problem is the job of `primlib.planning`, one layer up.
"""
