"""Moving a kernel's body into a function of its own, so that PoCL compiles it once and not three times.

PoCL makes three entry points for each kernel, and optimizes a copy of the body in each. It calls a `noinline` function
from all of them instead, provided that the function asks nothing about its work-item. So the kernel asks, and passes
the answers on. That is possible if a work-group has one work-item, as in most kernels for CPUs.

The new kernel returns at once if its first offset is `SKIP`. PoCL can then be made to generate the code at no cost.
"""

from __future__ import annotations

import math
import re

from primlib.cl.calls import KernelCall

SKIP = 2**64 - 1
BODY = "primlib_kernel_body"
_QUERY = re.compile(r"\bget_(group_id|global_id|num_groups|global_size|local_id|local_size)\(([012])\)")
_NEEDS_KERNEL = re.compile(r"\b(__)?(local|constant)\b|\bbarrier\b|#\s*define\s+get_")
_COMMENT = re.compile(r"//[^\n]*")


def outlined(call: KernelCall) -> str:
    """The call's source with the body of its kernel moved out, or the source as it is if that is not possible."""
    frame = re.search(rf"^(kernel __attribute__.*\nvoid {re.escape(call.name)})\(([^()]*)\) \{{$", call.source, re.M)
    if frame is None or math.prod(call.local_size) != 1 or not call.locations:
        return call.source
    head, parameters = frame.groups()
    body = call.source[frame.end() :]
    if _NEEDS_KERNEL.search(_COMMENT.sub("", body)):
        return call.source

    names = [parameter.split()[-1].lstrip("*") for parameter in parameters.split(",")]
    queries = {query[0]: f"primlib_{query[1]}_{query[2]}" for query in _QUERY.finditer(body)}
    answers = "".join(f", size_t {name}" for name in queries.values())
    body = _QUERY.sub(lambda query: queries[query[0]], body)
    function = f"static __attribute__((noinline))\nvoid {BODY}({parameters}{answers}) {{{body}"
    kernel = f"{head}({parameters}) {{\n  if ({names[1]} != {SKIP}UL) {BODY}({', '.join([*names, *queries])});\n}}\n"
    return f"{call.source[: frame.start()]}{function}\n{kernel}"
