"""The former name of `runtime.sharing`."""

import sys

from primlib.cl.runtime import sharing
from primlib.cl.runtime.sharing import *  # noqa: F403

sys.modules[__name__] = sharing
