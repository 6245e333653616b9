"""What PyTorch calls for an operator on the device. It tries three things in turn:

1. the program of the operator's rule,
2. a decomposition into other operators, which come back here,
3. the host.
"""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from primlib.errors import InvalidArgument, OutOfMemory, Unimplemented
from primlib.interop.torch.aten import decompositions
from primlib.interop.torch.aten.table import RULES, overload
from primlib.interop.torch.aten.types import STORAGE_TYPES, torch
from primlib.interop.torch.device import forms, tensors
from primlib.interop.torch.device.host import run_on_host
from primlib.interop.torch.device.planning import Number, OperatorPlan, Rejected, tree_leaves, tree_map

MAX_PLANS = 1024  # for each operator; the oldest goes first
Tensor = torch.Tensor
Kernel = Callable[..., Any]

KERNELS: dict[Any, Kernel] = {}  # operators that are written by hand; one may return NotImplemented
_decomposing = threading.local()


def kernel(*names: str) -> Callable[[Kernel], Kernel]:
    """Make a function of tensors the device's kernel for these operators."""

    def add(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(filter(None, map(overload, names)), function))
        return function

    return add


class EagerOperator:
    """A functional or an in-place operator, with the plans that its calls have needed."""

    def __init__(self, op: Any) -> None:
        self._op = op
        self._is_in_place = forms.is_in_place(op)
        self._functional = (forms.functional_form(op) if self._is_in_place else None) or op
        self._plans: OrderedDict[Hashable, OperatorPlan | Unimplemented] = OrderedDict()
        self._names = [formal.name for formal in op._schema.arguments]
        rule = RULES.get(self._functional)
        self._numbers = frozenset(rule.numbers if rule else ())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        operands: list[Any] = []
        key = [torch.get_default_dtype(), *kwargs]
        for name, x in (*zip(self._names, args), *kwargs.items()):
            if isinstance(x, Tensor):
                operands.append(x)
                key.append((x.dtype, x.shape, x.stride(), x.device))
            elif name in self._numbers and isinstance(x, (int, float)):
                operands.append(x)
                key.append(type(x))
            else:
                key.append(_describe(x, operands))
        plan = self._plans.get(tuple(key)) or self._new_plan(tuple(key), args, kwargs)
        if not isinstance(plan, OperatorPlan):
            return self._without_a_plan(plan, args, kwargs)
        try:
            results = plan.run(operands)
        except OutOfMemory as error:  # a driver may allocate a buffer only when a kernel first uses it
            raise torch.OutOfMemoryError(str(error)) from None
        return args[0] if self._functional is not self._op else results

    def _new_plan(self, key: Hashable, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OperatorPlan | Unimplemented:
        """The plan for calls like this one, or the reason why there is none."""

        def marked(name: str, x: Any) -> Any:
            return Number(x) if name in self._numbers and isinstance(x, (int, float)) else x

        plan: OperatorPlan | Unimplemented
        if kwargs.get("generator") is not None:
            return Rejected("it was given a generator of the CPU")
        if self._functional not in RULES:
            return Unimplemented("primlib has no kernel for it")
        try:
            in_place_op = None if self._functional is self._op else self._op
            args = self._with_defaults(args)
            marked_kwargs = {name: marked(name, x) for name, x in kwargs.items()}
            plan = OperatorPlan(self._functional, in_place_op, list(map(marked, self._names, args)), marked_kwargs)
        except (Unimplemented, InvalidArgument) as error:
            plan = Rejected(str(error)) if isinstance(error, Rejected) else Unimplemented(str(error))
        except OutOfMemory as error:
            raise torch.OutOfMemoryError(str(error)) from None
        self._plans[key] = plan
        if len(self._plans) > MAX_PLANS:
            self._plans.popitem(last=False)
        return plan

    def _with_defaults(self, args: Sequence[Any]) -> list[Any]:
        """The arguments, and those that an in-place operator lets one leave out but its functional form does not."""
        pairs = zip(self._op._schema.arguments, self._functional._schema.arguments)
        needed = [own.default_value for own, other in pairs if not other.has_default_value() and not other.kwarg_only]
        return [*args, *needed[len(args) :]]

    def _without_a_plan(self, why: Unimplemented, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not isinstance(why, Rejected):
            op = self._op if self._op in KERNELS else self._functional
            results = _decomposed(op, args, kwargs)
            if results is not NotImplemented:
                return results if op is self._op else _store(results, args[0], may_resize=False)
        return run_on_host(self._op, args, kwargs, str(why))


def _describe(x: Any, operands: list[Any]) -> Hashable:
    """What a plan depends on in an argument. The tensors in it are appended to `operands`."""
    if isinstance(x, Tensor):
        operands.append(x)
        return x.dtype, x.shape, x.stride(), x.device
    if isinstance(x, (list, tuple)):
        return tuple([item if type(item) is int else _describe(item, operands) for item in x])
    return repr(x) if isinstance(x, (float, bool, complex)) else x  # 1.0 == 1, 0.0 == -0.0, and NaN equals nothing


def _decomposed(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The operator's results by way of other operators, or NotImplemented."""
    function = KERNELS.get(op) or decompositions.everything().get(op)
    active = vars(_decomposing).setdefault("operators", set())
    given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    if function is None or op in active or any(x.dtype not in STORAGE_TYPES for x in given):
        return NotImplemented  # some decompositions lead back to their own operator
    active.add(op)
    try:
        with torch._C._DisableAutocast():  # it has chosen this operator's types already
            results = function(*args, **kwargs)
    except (NotImplementedError, AssertionError):  # it does not cover these arguments
        return NotImplemented
    finally:
        active.discard(op)
    if op._schema.is_mutable:
        return results
    storages = [x.untyped_storage() for x in given]

    def as_new_tensor(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        is_shared = any(x.untyped_storage() is storage for storage in storages) or not tensors.is_dense(x)
        storages.append(x.untyped_storage())
        return x.clone() if is_shared else x.detach() if x._is_view() else x

    return tree_map(as_new_tensor, results)


def _store(result: Any, target: Any, may_resize: bool) -> Any:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    if result.shape != target.shape:
        if not may_resize:
            raise RuntimeError(f"output with shape {target.shape} doesn't match the broadcast shape {result.shape}")
        tensors.resize(target, result.shape)
    return target.copy_(result)


def _run_out_form(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the functional form, and copy its results to the `out` tensors."""
    functional = forms.functional_form(op)
    targets = [kwargs[formal.name] for formal in op._schema.arguments if formal.is_out]
    if functional is None or not all(map(tensors.is_on_device, targets)):
        return run_on_host(op, args, kwargs, "primlib has no kernel for it")
    options = {name: x for name, x in kwargs.items() if not any(x is target for target in targets)}
    options |= {formal.name: kwargs[formal.name] for formal in functional._schema.arguments if formal.name in kwargs}
    names = {formal.name for formal in functional._schema.arguments if formal.kwarg_only}
    if "dtype" in names and options.get("dtype") is None:
        options["dtype"] = targets[0].dtype
    if "device" in names:
        options["device"] = targets[0].device
    results = kernel_for(functional)(*args, **options)
    if len(targets) == 1:
        return _store(results, targets[0], may_resize=True)
    return tuple(_store(result, target, may_resize=True) for result, target in zip(results, targets))


@functools.cache
def kernel_for(op: Any) -> Kernel:
    """The function that computes any operator on the device."""
    if op.is_view:
        return functools.partial(op.redispatch, tensors.METADATA_ONLY)
    return functools.partial(_run_out_form, op) if forms.is_out(op) else EagerOperator(op)
