"""The intermediate representation: values, the nodes that compute them, and the graph that lists the nodes in order.

`Value`'s operators, `Graph.compile` and `Graph.save` belong to higher layers. They are declared here, and
`primlib.graph.methods` attaches them.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from primlib.attr import Attr, PostSum
from primlib.dims import UNNAMED, Dim, check_names_agree, dims_of
from primlib.dtypes import dtype_of
from primlib.errors import InvalidArgument, check_type
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.runtime.arrays import as_array
from primlib.runtime.memory import storable

MAX_DIMS = 8
MAX_NODES = 50_000
_NAMES_IN_ERRORS = 20

Dims = tuple[Any, ...]  # each is an int, a Dim, or an expression of Dims
AnyGraph = TypeVar("AnyGraph", bound="Graph")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Value:
    """A tensor of a graph. Its operators are NumPy's, but `==` is identity: compare elements with `equal`."""

    dims: Dims
    dtype: str
    desc: MemoryDesc  # row-major; a scalar has dims (1,) here
    _graph: Graph | weakref.ref[Graph]

    __add__: ClassVar[Callable[[Value, Any], Value]]
    __radd__: ClassVar[Callable[[Value, Any], Value]]
    __sub__: ClassVar[Callable[[Value, Any], Value]]
    __rsub__: ClassVar[Callable[[Value, Any], Value]]
    __mul__: ClassVar[Callable[[Value, Any], Value]]
    __rmul__: ClassVar[Callable[[Value, Any], Value]]
    __truediv__: ClassVar[Callable[[Value, Any], Value]]
    __rtruediv__: ClassVar[Callable[[Value, Any], Value]]
    __pow__: ClassVar[Callable[[Value, Any], Value]]
    __rpow__: ClassVar[Callable[[Value, Any], Value]]
    __matmul__: ClassVar[Callable[[Value, Any], Value]]
    __rmatmul__: ClassVar[Callable[[Value, Any], Value]]
    __and__: ClassVar[Callable[[Value, Any], Value]]
    __rand__: ClassVar[Callable[[Value, Any], Value]]
    __or__: ClassVar[Callable[[Value, Any], Value]]
    __ror__: ClassVar[Callable[[Value, Any], Value]]
    __lt__: ClassVar[Callable[[Value, Any], Value]]
    __le__: ClassVar[Callable[[Value, Any], Value]]
    __gt__: ClassVar[Callable[[Value, Any], Value]]
    __ge__: ClassVar[Callable[[Value, Any], Value]]
    __getitem__: ClassVar[Callable[[Value, Any], Value]]
    __neg__: ClassVar[Callable[[Value], Value]]
    __abs__: ClassVar[Callable[[Value], Value]]
    __invert__: ClassVar[Callable[[Value], Value]]
    astype: ClassVar[Callable[..., Value]]
    reshape: ClassVar[Callable[..., Value]]
    transpose: ClassVar[Callable[..., Value]]
    sum: ClassVar[Callable[..., Value]]
    mean: ClassVar[Callable[..., Value]]
    min: ClassVar[Callable[..., Value]]
    max: ClassVar[Callable[..., Value]]
    T: ClassVar[Value]

    __array_ufunc__ = None  # so that `array + value` comes here
    __iter__ = None  # or Python would iterate by indexing

    def __init__(self, graph: Graph, dims: Sequence[Any], dtype: str) -> None:
        is_listed = isinstance(dims, (tuple, list))
        if is_listed and len(dims) > MAX_DIMS:
            raise InvalidArgument(f"dims is {dims}; a program's tensors have at most {MAX_DIMS} dims")
        is_scalar = is_listed and not dims
        desc = MemoryDesc((1,) if is_scalar else dims, dtype)
        if None in desc.dims:
            raise InvalidArgument(f"dims is {dims}; only an input may have a dim of None, so use that input's dims")
        link = check_type("graph", graph, Graph).link()
        vars(self).update(dims=() if is_scalar else desc.dims, dtype=dtype, desc=desc, _graph=link)

    @property
    def graph(self) -> Graph:
        """The graph that operations on this value are added to."""
        graph = self._graph() if isinstance(self._graph, weakref.ref) else self._graph
        if graph is None:
            raise InvalidArgument(f"{self} belongs to the graph of a program that no longer exists")
        return graph

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        """The number of elements. It is symbolic if a dim is."""
        return math.prod(self.dims)

    def twin_in(self, graph: Graph) -> Value:
        """A new value of another graph, with the same dims and type."""
        twin = object.__new__(Value)
        vars(twin).update(vars(self), _graph=graph.link())
        return twin

    def __bool__(self) -> bool:
        raise TypeError("a value of a graph is not known until its program runs; use where(condition, a, b)")

    def __repr__(self) -> str:
        return f"<Value {self.dims} {self.dtype}>"


@dataclass(frozen=True, eq=False)
class Node:
    """An op applied to values, which are keyed by the op's execute-time arguments. Its layouts mean nothing yet."""

    op: Op
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    attr: Attr = field(default_factory=Attr)
    scope: str = ""

    @property
    def result(self) -> Value:
        """The first output."""
        return next(iter(self.outputs.values()))

    def with_values(self, replacements: Mapping[Value, Value]) -> Node:
        """The same operation, with these values replaced among its inputs and outputs."""
        inputs = {name: replacements.get(value, value) for name, value in self.inputs.items()}
        outputs = {name: replacements.get(value, value) for name, value in self.outputs.items()}
        return Node(self.op, inputs, outputs, self.attr, self.scope)


class Graph:
    """A list of operations over named inputs, outputs and state, and constants. It knows no engine."""

    compile: ClassVar[Callable[..., Any]]  # (engine=None, **options) -> Program
    save: ClassVar[Callable[..., None]]  # (path)

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.states: dict[str, Value] = {}
        self.updates: dict[str, Value] = {}  # what each state becomes
        self.constants: dict[Value, np.ndarray] = {}
        self.initial: dict[Value, np.ndarray] = {}  # the first contents of each state, which broadcast to it
        self._scope = ""

    def input(self, name: str, dims: Sequence[Any], dtype: str = "f32") -> Value:
        """A tensor that each run is given. A dim may be a `Dim`, or None for one that equals no other."""
        self._check_new_name(name, self.inputs, self.states)
        value = Value(self, self._with_names(name, _as_sequence(dims)), dtype)
        if value.desc.is_symbolic:
            check_names_agree([*self.input_dims, *value.desc.named_dims])
        self.inputs[name] = value
        return value

    def constant(self, array: ArrayLike, dtype: str | None = None) -> Value:
        """A copy of the array. Unless `dtype` is given, float64 becomes f32, int64 s32, and bool u8."""
        stored, dtype = _stored(array, dtype)
        value = Value(self, stored.shape, dtype)
        self.constants[value] = stored
        return value

    def state(self, name: str, dims: Sequence[int], dtype: str = "f32", initial: ArrayLike = 0) -> Value:
        """A tensor that lasts from run to run. `initial` broadcasts to `dims`."""
        self._check_new_name(name, self.inputs, self.states)
        value = Value(self, _as_sequence(dims), dtype)
        if value.desc.is_symbolic:
            raise InvalidArgument(f"dims is {value.dims}; a state lasts from run to run, so its dims must be fixed")
        stored, _ = _stored(initial, dtype)
        if not broadcasts_to(stored.shape, value.dims):
            raise InvalidArgument(f"initial has shape {stored.shape}; it must broadcast to dims {value.dims}")
        self.states[name] = value
        self.initial[value] = stored
        return value

    def output(self, name: str, value: Value) -> None:
        """Make `value` a result of each run."""
        self._check_new_name(name, self.outputs)
        self.outputs[name] = self.own("value", value)

    def assign(self, name: str, value: Value) -> None:
        """Make `value` the state's next contents. Everything in a run reads the state as it was before the run."""
        state = self.states[check_name("state", name, self.states)]
        self.own("value", value)
        if name in self.updates:
            raise InvalidArgument(f"state {name!r} is assigned already; a run changes it once")
        if (value.dims, value.dtype) != (state.dims, state.dtype):
            raise InvalidArgument(f"value is {value}; state {name!r} is {state}")
        self.updates[name] = value

    def scope(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Label the operations made inside, for listings and profiles. Nested names are joined by dots."""
        parts = [self._scope, check_type("name", name, str)]
        return self.absolute_scope(".".join(part for part in parts if part))

    @contextlib.contextmanager
    def absolute_scope(self, label: str) -> Iterator[None]:
        """Give the operations made inside exactly this label, whatever scope is open."""
        outer = self._scope
        self._scope = label
        try:
            yield
        finally:
            self._scope = outer

    def add(self, op: Op, inputs: Mapping[str, Value], attr: Attr | None = None, scalar: bool = False) -> Node:
        """Append a node. If `scalar` is set, an output of dims (1,) has none."""
        if len(self.nodes) >= MAX_NODES:
            raise InvalidArgument(f"the graph has {len(self.nodes)} operations; that is the limit")
        node = self.make_node(op, inputs, attr, scalar)
        self.nodes.append(node)
        return node

    def make_node(self, op: Op, inputs: Mapping[str, Value], attr: Attr | None = None, scalar: bool = False) -> Node:
        """Check the inputs against the op, and return a node with new values as outputs. It is not appended."""
        attr = Attr() if attr is None else check_type("attr", attr, Attr)
        check_type("op", op, Op).check_attr(attr)
        if any(isinstance(post_op, PostSum) for post_op in attr.post_ops):
            raise InvalidArgument("attr has a sum post-op; in a graph, add the two values, and compiling fuses them")
        if attr.outputs:
            raise InvalidArgument(f"attr writes {', '.join(attr.outputs)}; in a graph, only an op has outputs")
        if attr.noise_inputs:
            raise InvalidArgument("attr has dropout or stochastic rounding; a graph takes neither, but has `dropout`")
        needed = op.descs | attr.arguments(op.descs)
        results = {output.name: needed.pop(output.name) for output in op.outputs}
        if inputs.keys() != needed.keys():
            raise InvalidArgument(f"the inputs given are {list(inputs)}; {type(op).__name__} needs {list(needed)}")
        for name, desc in needed.items():
            value = self.own(name, inputs[name])
            if (value.desc.dims, value.dtype) != (desc.dims, desc.dtype):
                raise InvalidArgument(f"{name} is {value}; {type(op).__name__} describes it as {desc}")
        outputs = {}
        for name, desc in results.items():
            is_scalar = scalar and desc.dims == (1,)
            outputs[name] = Value(self, () if is_scalar else desc.dims, desc.dtype)
        return Node(op, {name: inputs[name] for name in needed}, outputs, attr, self._scope)

    def own(self, name: str, value: Value) -> Value:
        """Return `value`, after checking that it is a value of this graph. An error calls it `name`."""
        if check_type(name, value, Value).graph is not self:
            raise InvalidArgument(f"{name} is {value} of another graph; values cannot pass between graphs")
        return value

    def link(self) -> Graph | weakref.ref[Graph]:
        """What a value holds to find this graph."""
        return self

    def copy(self) -> Graph:
        """A graph that computes the same, with values of its own. Find them through `inputs`, `outputs` and so on."""
        return self.copy_into(Graph())

    def copy_into(self, graph: AnyGraph) -> AnyGraph:
        """Fill an empty graph with a copy of this one. The two share their arrays, which never change."""
        twins = {value: value.twin_in(graph) for value in self.values()}
        graph.nodes = [node.with_values(twins) for node in self.nodes]
        graph.inputs = {name: twins[value] for name, value in self.inputs.items()}
        graph.outputs = {name: twins[value] for name, value in self.outputs.items()}
        graph.states = {name: twins[value] for name, value in self.states.items()}
        graph.updates = {name: twins[value] for name, value in self.updates.items()}
        graph.constants = {twins[value]: array for value, array in self.constants.items()}
        graph.initial = {twins[value]: array for value, array in self.initial.items()}
        return graph

    def values(self) -> Iterator[Value]:
        """Every value: the inputs, the state, the constants, and then the nodes' outputs."""
        yield from self.inputs.values()
        yield from self.states.values()
        yield from self.constants
        for node in self.nodes:
            yield from node.outputs.values()

    def readers(self) -> defaultdict[Value, list[Node | None]]:
        """The nodes that read each value, in order, and then None for each output or state that it becomes."""
        found: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs.values()):
                found[value].append(node)
        for value in [*self.outputs.values(), *self.updates.values()]:
            found[value].append(None)
        return found

    @property
    def input_dims(self) -> tuple[Dim, ...]:
        """The Dims that the inputs' dims depend on, sorted by name."""
        return dims_of(*(size for value in self.inputs.values() for size in value.dims))

    def _with_names(self, input_name: str, dims: Any) -> Any:
        """The dims of an input, with a new Dim for each None: `_x_0` for the first dim of the input "x"."""
        if not isinstance(dims, (tuple, list)):
            return dims
        named = list(dims)
        for axis, size in enumerate(dims):
            if size is None or size is UNNAMED:
                label = input_name if input_name.isidentifier() else len(self.inputs)
                named[axis] = Dim(f"_{label}_{axis}")
        return named

    def _check_new_name(self, name: str, *taken: Mapping[str, Value]) -> None:
        if not check_type("name", name, str) or any(name in names for names in taken):
            raise InvalidArgument(f"name is {name!r}; it must be neither empty nor in use")


class OwnedGraph(Graph):
    """A graph that its values do not keep alive, for code that holds the graph itself.

    A plain graph and its values form a cycle, so its constants stay until a full garbage collection, or for as long as
    any one value does. An owned graph and its constants are freed as soon as the owner drops it.
    """

    def link(self) -> weakref.ref[Graph]:
        return weakref.ref(self)


def broadcasts_to(dims: Dims, target: Dims) -> bool:
    """Whether NumPy's rule stretches `dims` to `target`."""
    return len(dims) <= len(target) and all(size in (1, full) for size, full in zip(dims[::-1], target[::-1]))


def check_name(kind: str, name: str, names: Mapping[str, object]) -> str:
    """Return `name` if it is among `names`. The error calls what was looked for a `kind`, and lists what there is."""
    if isinstance(name, str) and name in names:
        return name
    if not names:
        raise InvalidArgument(f"there is no {kind} named {name!r}; there is none")
    listed = [repr(known) for known in list(names)[:_NAMES_IN_ERRORS]]
    if len(names) > _NAMES_IN_ERRORS:
        listed.append("...")
    raise InvalidArgument(f"there is no {kind} named {name!r}; there are {', '.join(listed)}")


def operands(*given: Any) -> list[Value]:
    """The arguments as values of one graph. Arrays among them become its constants, in 64 bits if a value is."""
    graph = graph_of(given)
    types = {x.dtype for x in given if isinstance(x, Value)}
    values = []
    for x in given:
        if isinstance(x, Value):
            values.append(graph.own("an operand", x))
        else:
            wide = {"float64": "f64", "int64": "s64"}.get(np.asarray(x).dtype.name)
            values.append(graph.constant(x, wide if wide in types else None))
    return values


def graph_of(given: Iterable[Any]) -> Graph:
    """The graph of the first value among some operands."""
    given = list(given)
    for operand in given:
        if isinstance(operand, Value):
            return operand.graph
    kinds = ", ".join(type(operand).__name__ for operand in given) or "missing"
    raise InvalidArgument(f"the operands are {kinds}; at least one must be a Value of a graph")


def _as_sequence(dims: Any) -> Any:
    return dims.tolist() if isinstance(dims, np.ndarray) else dims


def _stored(array: ArrayLike, dtype: str | None) -> tuple[np.ndarray, str]:
    """The array as a graph keeps it, and its type: row-major, and converted under the rules of `Memory.write`.

    It is a copy, unless the given array can never change.
    """
    given = as_array(array)
    dtype = dtype or {"bool": "u8", "int64": "s32"}.get(given.dtype.name) or dtype_of(given)
    values = storable(np.atleast_1d(given), MemoryDesc(given.shape or (1,), dtype)).reshape(given.shape)
    if np.may_share_memory(values, given) and not _is_immutable(values):
        return values.copy(), dtype
    return np.asarray(values, order="C"), dtype


def _is_immutable(array: np.ndarray) -> bool:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, bytes)
