"""The former name of `runtime.compiler`."""

import sys

from primlib.cl.runtime import compiler
from primlib.cl.runtime.compiler import *  # noqa: F403

sys.modules[__name__] = compiler
