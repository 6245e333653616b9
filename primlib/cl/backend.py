"""The former name of `runtime.backend`."""

import sys

from primlib.cl.runtime import backend
from primlib.cl.runtime.backend import *  # noqa: F403

sys.modules[__name__] = backend
