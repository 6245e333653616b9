"""The name under which an example of release 0.1.0 imported `load`."""

from primlib.runtime.extras import load as load
