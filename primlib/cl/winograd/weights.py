"""The name under which release 0.1.0 pickled the packing of Winograd's weights."""

from primlib.cl.packings.winograd import Transformed as Transformed
