"""The packed layouts that OpenCL kernels read. They import no planner, so that the plan cache can restore them."""

from primlib.cl.packings.winograd import Transformed

__all__ = ["Transformed"]
