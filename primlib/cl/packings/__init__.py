"""The packed layouts that OpenCL kernels read. They import no planner, so that the plan cache can restore them."""

from primlib.cl.packings.paired import Paired
from primlib.cl.packings.winograd import Transformed
from primlib.sparse_packing import SparsePacking

__all__ = ["Paired", "SparsePacking", "Transformed"]
