"""`torch.distributed` on tensors of the device. They travel through the host, by the group's back end for the CPU."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device import tensors, transfers
from primlib.interop.torch.device.planning import tree_leaves, tree_map

# Each of these leaves its result in its first argument.
WRITING = """
    allreduce_ allreduce_coalesced_ broadcast_ reduce_ allgather_ _allgather_base_ allgather_coalesced_
    allgather_into_tensor_coalesced_ reduce_scatter_ _reduce_scatter_base_ reduce_scatter_tensor_coalesced_ gather_
    scatter_ alltoall_ alltoall_base_ recv_ recv_any_source_
"""
READING = "send barrier"


def _through_host(op: Any, writes: bool, *args: Any, **kwargs: Any) -> Any:
    """Run a collective to its end on copies. Its `Work` is complete, and its future holds the device's tensors."""
    copies = {id(x): transfers.to_host(x).contiguous() for x in tree_leaves(args) if tensors.is_on_device(x)}
    results = op(*tree_map(lambda x: copies.get(id(x), x), args), **kwargs)
    work = results[-1] if isinstance(results, tuple) else results
    if work is not None:
        torch.distributed.Work.unbox(work).wait()
    targets = tree_leaves(args[0])
    for target in targets if writes else ():
        target.copy_(copies[id(target)])
    future = torch.futures.Future()
    future.set_result(targets)
    done = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return (args[0], done) if isinstance(results, tuple) else done


def install(key: str) -> Any:
    """Register the collectives for a dispatch key, and return their library."""
    library = torch.library.Library("c10d", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that these replace its own, which need a back end in C++
        for name in (WRITING + READING).split():
            op = getattr(torch.ops.c10d, name).default
            library.impl(op, functools.partial(_through_host, op, name in WRITING.split()), key, allow_override=True)
    return library
