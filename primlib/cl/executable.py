"""The former name of `runtime.executable`."""

import sys

from primlib.cl.runtime import executable
from primlib.cl.runtime.executable import *  # noqa: F403

sys.modules[__name__] = executable
