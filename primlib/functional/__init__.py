"""Primitives as plain functions: arrays in, an array out, or memories in, a memory out.

Each takes its descriptor's keyword arguments, and these:

- `engine`: by default that of the memories, or else `Engine()`.
- `attr`, with each binary post-op's operand as `post_op_<index>`.
- `dst`: a descriptor for the result's type and layout, or the tensor that a sum post-op adds.

A call waits for the queued work on its arguments, changes none of them, and returns a finished result.
"""

from primlib.functional.maps import *  # noqa: F403
from primlib.functional.products import *  # noqa: F403
from primlib.functional.rows import *  # noqa: F403
from primlib.functional.windows import *  # noqa: F403
from primlib.functional.transformer import attention
