"""The former name of `runtime.probes`."""

import sys

from primlib.cl.runtime import probes
from primlib.cl.runtime.probes import *  # noqa: F403

sys.modules[__name__] = probes
