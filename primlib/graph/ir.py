"""The representation: values, the nodes that compute them, and the graph that lists the nodes in order."""

from __future__ import annotations

import contextlib
import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import primlib.graph as ops
from primlib.attr import Attr, PostSum
from primlib.dtypes import dtype_of
from primlib.errors import InvalidArgument, check_type
from primlib.graph.files import FilePath
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.runtime.arrays import as_array
from primlib.runtime.engine import Engine
from primlib.runtime.memory import _storable

MAX_DIMS = 8
MAX_NODES = 50_000
Dims = tuple[int, ...]


def _method(name: str, reflected: bool = False) -> Callable[..., Value]:
    if reflected:
        return lambda self, other: getattr(ops, name)(other, self)
    return lambda self, *args, **options: getattr(ops, name)(self, *args, **options)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor of a graph. Its operators are NumPy's, but `==` is identity: compare elements with `equal`."""

    graph: Graph
    dims: Dims
    dtype: str
    desc: MemoryDesc = field(init=False)  # row-major; a scalar has dims (1,) here

    def __post_init__(self) -> None:
        is_scalar = isinstance(self.dims, (tuple, list)) and not self.dims
        if isinstance(self.dims, (tuple, list)) and (len(self.dims) > MAX_DIMS or None in self.dims):
            raise InvalidArgument(f"dims is {self.dims}; a program's tensors have at most {MAX_DIMS} dims, all known")
        desc = MemoryDesc((1,) if is_scalar else self.dims, self.dtype)
        vars(self).update(desc=desc, dims=() if is_scalar else desc.dims)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def T(self) -> Value:
        return ops.transpose(self)

    __array_ufunc__ = None  # so that `array + value` comes here
    __iter__ = None  # or Python would iterate by indexing
    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("sub"), _method("sub", True)
    __mul__, __rmul__ = _method("mul"), _method("mul", True)
    __truediv__, __rtruediv__ = _method("div"), _method("div", True)
    __pow__, __rpow__ = _method("pow"), _method("pow", True)
    __matmul__, __rmatmul__ = _method("matmul"), _method("matmul", True)
    __and__, __rand__ = _method("logical_and"), _method("logical_and", True)
    __or__, __ror__ = _method("logical_or"), _method("logical_or", True)
    __lt__, __le__, __gt__, __ge__ = map(_method, ("less", "less_equal", "greater", "greater_equal"))
    __neg__, __abs__, __invert__, __getitem__ = map(_method, ("neg", "abs", "logical_not", "slice"))
    astype, reshape, transpose = map(_method, ("astype", "reshape", "transpose"))
    sum, mean, min, max = map(_method, ("sum", "mean", "min", "max"))

    def __bool__(self) -> bool:
        raise TypeError("a value of a graph is not known until its program runs; use where(condition, a, b)")

    def __repr__(self) -> str:
        return f"<Value {self.dims} {self.dtype}>"


@dataclass(frozen=True, eq=False)
class Node:
    """`op`, over values keyed by its execute-time arguments. The layouts in `op` mean nothing yet."""

    op: Op
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    attr: Attr = field(default_factory=Attr)
    scope: str = ""

    @property
    def result(self) -> Value:
        return next(iter(self.outputs.values()))


class Graph:
    """A list of operations over named inputs, outputs and state, and constants. It knows no engine."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.states: dict[str, Value] = {}
        self.updates: dict[str, Value] = {}  # what each state becomes
        self.constants: dict[Value, np.ndarray] = {}
        self.initial: dict[Value, np.ndarray] = {}  # of the state; each broadcasts to its value
        self._scope = ""

    def input(self, name: str, dims: Sequence[int], dtype: str = "f32") -> Value:
        self._check_name(name, self.inputs, self.states)
        return self.inputs.setdefault(name, Value(self, _sequence(dims), dtype))

    def constant(self, array: ArrayLike, dtype: str | None = None) -> Value:
        """A copy of the array. Unless `dtype` is given, float64 becomes f32, int64 s32, and bool u8."""
        stored, dtype = _stored(array, dtype)
        value = Value(self, stored.shape, dtype)
        self.constants[value] = stored
        return value

    def state(self, name: str, dims: Sequence[int], dtype: str = "f32", initial: ArrayLike = 0) -> Value:
        """A tensor that lasts from run to run. `initial` broadcasts to `dims`."""
        self._check_name(name, self.inputs, self.states)
        value, (stored, _) = Value(self, _sequence(dims), dtype), _stored(initial, dtype)
        if stored.ndim > value.ndim or any(a not in (1, b) for a, b in zip(stored.shape[::-1], value.dims[::-1])):
            raise InvalidArgument(f"initial has shape {stored.shape}; it must broadcast to dims {value.dims}")
        self.initial[value], self.states[name] = stored, value
        return value

    def output(self, name: str, value: Value) -> None:
        self._check_name(name, self.outputs)
        self.outputs[name] = self.own("value", value)

    def assign(self, name: str, value: Value) -> None:
        """Make `value` the state's next contents. Everything in a run reads the state as it was before the run."""
        state, value = self.states[check_name("state", name, self.states)], self.own("value", value)
        if name in self.updates:
            raise InvalidArgument(f"state {name!r} is assigned already; a run changes it once")
        if (value.dims, value.dtype) != (state.dims, state.dtype):
            raise InvalidArgument(f"value is {value}; state {name!r} is {state}")
        self.updates[name] = value

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Label the operations made inside, for listings and profiles. Nested names are joined by dots."""
        outer = self._scope
        self._scope = ".".join(filter(None, (outer, check_type("name", name, str))))
        try:
            yield
        finally:
            self._scope = outer

    def add(self, op: Op, inputs: Mapping[str, Value], attr: Attr | None = None, scalar: bool = False) -> Node:
        """Append a node. If `scalar` is set, an output of dims (1,) has none."""
        attr = Attr() if attr is None else check_type("attr", attr, Attr)
        check_type("op", op, Op).check_attr(attr)
        if len(self.nodes) >= MAX_NODES:
            raise InvalidArgument(f"the graph has {len(self.nodes)} operations; that is the limit")
        if any(isinstance(post_op, PostSum) for post_op in attr.post_ops):
            raise InvalidArgument("attr has a sum post-op; in a graph, add the two values, and compiling fuses them")
        needed = op.descs | attr.arguments(op.descs)
        results = {output.name: needed.pop(output.name) for output in op.outputs}
        if inputs.keys() != needed.keys():
            raise InvalidArgument(f"the inputs given are {list(inputs)}; {type(op).__name__} needs {list(needed)}")
        for name, desc in needed.items():
            if (self.own(name, inputs[name]).desc.dims, inputs[name].dtype) != (desc.dims, desc.dtype):
                raise InvalidArgument(f"{name} is {inputs[name]}; {type(op).__name__} describes it as {desc}")
        outputs = {
            name: Value(self, () if scalar and d.dims == (1,) else d.dims, d.dtype) for name, d in results.items()
        }
        self.nodes.append(Node(op, {name: inputs[name] for name in needed}, outputs, attr, self._scope))
        return self.nodes[-1]

    def own(self, name: str, value: Value) -> Value:
        if check_type(name, value, Value).graph is not self:
            raise InvalidArgument(f"{name} is {value} of another graph; values cannot pass between graphs")
        return value

    def compile(self, engine: Engine | None = None, **options: Any) -> ops.Program:
        """See `Program` for the options."""
        return ops.Program(self, engine, **options)

    def save(self, path: FilePath) -> None:
        from primlib.graph.saving import save

        save(self, path)

    def copy(self) -> Graph:
        """A graph of the same values and nodes, for a pass to change."""
        graph = copy.copy(self)
        vars(graph).update({name: copy.copy(held) for name, held in vars(self).items()})
        return graph

    def readers(self) -> defaultdict[Value, list[Node | None]]:
        """The nodes that read each value, in order, and then None for each output or state that it becomes."""
        found: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs.values()):
                found[value].append(node)
        for value in [*self.outputs.values(), *self.updates.values()]:
            found[value].append(None)
        return found

    def _check_name(self, name: str, *taken: Mapping[str, Value]) -> None:
        if not check_type("name", name, str) or any(name in names for names in taken):
            raise InvalidArgument(f"name is {name!r}; it must be neither empty nor in use")


def check_name(kind: str, name: str, names: Mapping[str, object]) -> str:
    if not isinstance(name, str) or name not in names:
        listed = ", ".join(map(repr, list(names)[:20])) + ", ..." * (len(names) > 20)
        raise InvalidArgument(f"there is no {kind} named {name!r}; there {f'are {listed}' if names else 'is none'}")
    return name


def operands(*given: Any) -> list[Value]:
    """The arguments as values of one graph. Arrays among them become its constants, in f64 if a value is."""
    graph, is_wide = graph_of(given), any(isinstance(x, Value) and x.dtype == "f64" for x in given)
    return [graph.own("an operand", x) if isinstance(x, Value) else _constant(graph, x, is_wide) for x in given]


def _constant(graph: Graph, array: ArrayLike, is_wide: bool) -> Value:
    return graph.constant(array, "f64" if is_wide and np.asarray(array).dtype == np.float64 else None)


def graph_of(given: Sequence[Any]) -> Graph:
    for operand in given:
        if isinstance(operand, Value):
            return operand.graph
    kinds = ", ".join(type(operand).__name__ for operand in given) or "missing"
    raise InvalidArgument(f"the operands are {kinds}; at least one must be a Value of a graph")


def _sequence(dims: Any) -> Any:
    return dims.tolist() if isinstance(dims, np.ndarray) else dims


def _stored(array: ArrayLike, dtype: str | None) -> tuple[np.ndarray, str]:
    """Row-major in the storage type, under the rules of `Memory.write`. It is a copy, unless it can never change."""
    given = as_array(array)
    dtype = dtype or {"bool": "u8", "int64": "s32"}.get(given.dtype.name) or dtype_of(given)
    values = _storable(np.atleast_1d(given), MemoryDesc(given.shape or (1,), dtype)).reshape(given.shape)
    owner: Any = values
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_safe = isinstance(owner, bytes) or not np.may_share_memory(values, given)
    return np.asarray(values, order="C") if is_safe else values.copy(), dtype
