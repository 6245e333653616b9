"""The former name of `runtime.driver`."""

import sys

from primlib.cl.runtime import driver
from primlib.cl.runtime.driver import *  # noqa: F403

sys.modules[__name__] = driver
