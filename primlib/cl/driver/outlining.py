"""Moving a kernel's body into a function of its own, so that PoCL compiles it once and not three times.

PoCL makes three entry points for each kernel, and optimizes a copy of the body in each. It calls a `noinline` function
from all of them instead, provided that the function asks nothing about its work-item. So the kernel asks, and passes
the answers on. That is possible if a work-group has one work-item, as in most kernels for CPUs.

The kernel reaches its body through a *task function*, which has the same signature in every program: it takes an array
of words with the work-group's three ids, the grid's three sizes, and the kernel's arguments. A shared launch calls that
function too (see shared_launch.py).

If its first offset is `SKIP`, the new kernel only writes the task function's address to its first buffer. So PoCL can
be made to generate the code at no cost.
"""

from __future__ import annotations

import math
import re

from primlib.cl.calls import KernelCall

SKIP = 2**64 - 1
BODY = "primlib_kernel_body"
TASK = "primlib_kernel_task"
VERSION = "task-1"  # in the cache's key, since it decides what a binary holds
PLACE = [f"get_{query}({dim})" for query in ("group_id", "num_groups") for dim in range(3)]  # a task's first words
_QUERY = re.compile(r"\bget_(group_id|global_id|num_groups|global_size|local_id|local_size)\(([012])\)")
_NEEDS_KERNEL = re.compile(r"\b(__)?(local|constant)\b|\bbarrier\b|#\s*define\s+get_")
_COMMENT = re.compile(r"//[^\n]*")
_FRAME = """\
static __attribute__((noinline))
void {body_name}({parameters}{answers}) {{{body}
static __attribute__((noinline))
void {task_name}(const ulong *words) {{
  {body_name}({unpacked});
}}

#if __clang_major__ >= 13
#pragma OPENCL EXTENSION __cl_clang_function_pointers : begin
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable
#define TASK_ADDRESS (ulong)&{task_name}
#else
#define TASK_ADDRESS 0
#endif
{head}({parameters}) {{
  const ulong primlib_words[] = {{{packed}}};
  if ({first_offset} == {skip}UL) *(global ulong *){first_buffer} = TASK_ADDRESS;
  else {task_name}(primlib_words);
}}
"""


def may_be_outlined(call: KernelCall) -> bool:
    return math.prod(call.local_size) == 1 and bool(call.locations)


def outlined(call: KernelCall) -> str:
    """The call's source with the body of its kernel moved out, or the source as it is if that is not possible."""
    frame = re.search(rf"^(kernel __attribute__.*\nvoid {re.escape(call.name)})\(([^()]*)\) \{{$", call.source, re.M)
    if frame is None or not may_be_outlined(call):
        return call.source
    head, parameters = frame.groups()
    body = call.source[frame.end() :]
    if _NEEDS_KERNEL.search(_COMMENT.sub("", body)):
        return call.source

    names = [parameter.split()[-1].lstrip("*") for parameter in parameters.split(",")]
    queries = {query[0]: query for query in _QUERY.finditer(body)}
    unpacked = [_unpacked(parameter, word) for word, parameter in enumerate(parameters.split(","), len(PLACE))]
    unpacked += [_answer(query[1], int(query[2])) for query in queries.values()]
    return call.source[: frame.start()] + _FRAME.format(
        body_name=BODY,
        task_name=TASK,
        head=head,
        parameters=parameters,
        answers="".join(f", size_t {_name_of_answer(query)}" for query in queries.values()),
        body=_QUERY.sub(_name_of_answer, body),
        unpacked=", ".join(unpacked),
        packed=", ".join(PLACE + [f"(ulong){name}" for name in names]),
        first_buffer=names[0],
        first_offset=names[1],
        skip=SKIP,
    )


def _name_of_answer(query: re.Match[str]) -> str:
    return f"primlib_{query[1]}_{query[2]}"


def _unpacked(parameter: str, word: int) -> str:
    return f"(global char *)words[{word}]" if "*" in parameter else f"words[{word}]"


def _answer(query: str, dim: int) -> str:
    """What a query gives in a work-group of one work-item."""
    if query in ("group_id", "global_id"):
        return f"words[{dim}]"
    if query in ("num_groups", "global_size"):
        return f"words[{3 + dim}]"
    return "0" if query == "local_id" else "1"
