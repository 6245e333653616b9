"""The table of supported operators.

Each is a function that takes a `Context`, then the node's inputs by position, and its attributes by keyword.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, get_args, get_type_hints

import numpy as np

import primlib.graph as g
from primlib.dims import Size, upper_bound
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented
from primlib.expr import Expr
from primlib.graph import Graph, Value
from primlib.graph.ops.elementwise import wrapping
from primlib.interop.onnx.assumptions import Assumptions
from primlib.interop.onnx.reading import OWN_DOMAIN
from primlib.interop.onnx.size_arrays import is_size_array
from primlib.interop.onnx.types import as_stored, is_integer, storage_of

MAX_TABLE = 2**28  # elements, of a tensor that the host computes from smaller ones
MIN_POSITIONS = 2**14  # elements of the table of positions along a symbolic dim
Function = TypeVar("Function", bound=Callable[..., Any])
ArrayOrValue = np.ndarray | Value
# Who computes a node of constants: ONNX's evaluator, the operator's function on the arrays, or else the program.
OnConstants = Literal["evaluator", "function", "never"]


def dims_of(x: Any) -> tuple[Any, ...]:
    return x.dims if isinstance(x, Value) else x.shape


def as_wide_float(x: Value) -> Value:
    """x in the type to compute on it in, which is f32 unless x is f64."""
    return x if x.dtype == "f64" else x.astype("f32")


def check_table(dims: Sequence[int]) -> None:
    """Refuse to compute a constant of these dims on the host, if it is huge."""
    if math.prod(dims) > MAX_TABLE:
        raise Unimplemented(f"it needs a constant of dims {tuple(dims)}; the limit is {MAX_TABLE} elements")


@dataclass
class Context:
    """What an operator's function may know besides its inputs: the graph so far, and the node's types."""

    graph: Graph
    opset: int
    has_f64: bool
    assume: Assumptions  # every comparison of sizes that may be symbolic goes through it
    types: Sequence[Any] = ()  # of the current node's inputs, as NumPy's: a Value's own is only how it is stored
    outputs: int = 1  # that the current node names
    indexings: list[tuple[Value, Size, Size]] = field(default_factory=list)  # indices, and the range that each needs
    shared: dict[Any, Any] = field(default_factory=dict)  # what one node has made and later ones may need too
    first_noise: int = 1  # the first number of a random sequence that a node without a seed may take
    _counting: dict[tuple[int, str], Value] = field(default_factory=dict)  # the tables that `positions` slices

    @property
    def has_integers(self) -> bool:
        """Whether the first input holds integers."""
        return is_integer(self.types[0])

    def map(self, function: Callable[..., Expr], *values: Value, dtype: str | None = None) -> Value:
        """`function` of each element, in the first value's type. Integers wrap around."""
        self.broadcast(*values)
        dtype = dtype or values[0].dtype
        if DTYPES[dtype].is_float:
            return g.elementwise(function, *values, dtype=dtype)
        return wrapping(function, *values, dtype=dtype)

    def test(self, function: Callable[..., Expr], *values: Value) -> Value:
        """`function` of each element, as a bool."""
        self.broadcast(*values)
        return g.elementwise(function, *values, dtype="u8")

    def as_value(self, x: ArrayOrValue) -> Value:
        """The node's first input as a tensor of the program."""
        if isinstance(x, Value):
            return x
        return self.value_of_array(x, self.types[0])

    def value_of_array(self, array: np.ndarray, dtype: np.dtype) -> Value:
        """A constant with the array's values. For a size array it is a tensor that each run fills in."""
        storage = storage_of(dtype)
        if not is_size_array(array):
            return self.graph.constant(as_stored(array), storage)
        parts = [g.fill(self.graph, [1], size, storage) for size in array.flat]
        return (g.concat(parts) if len(parts) > 1 else parts[0]).reshape(array.shape)

    def broadcast(self, *values: Value) -> None:
        """Prepare for an operation in which these values broadcast together."""
        self.assume.broadcast(*(value.dims for value in values))

    def limit_indices(self, indices: Value, size: Size, *, count_from_end: bool = False) -> None:
        """Require indices into an axis of `size`. Constants are checked now, and a model's inputs in each run."""
        start = -size if count_from_end else 0
        known = self.graph.constants.get(indices)
        if known is None:
            self.indexings.append((indices, start, size))
        elif known.size:
            lowest, highest = int(known.min()), int(known.max())
            if not (self.assume.at_most(start, lowest) and self.assume.at_most(highest + 1, size)):
                raise InvalidArgument(f"indices has values from {lowest} to {highest}; the axis has {size}")

    def positions(self, count: Size, dtype: str = "s64") -> Value:
        """0, 1, 2... up to `count`. For a symbolic count it is the start of a table that has room to spare."""
        roomy = max(MIN_POSITIONS, 2 ** (self.assume.value(count).bit_length() + 2))
        length = int(min(upper_bound(count), roomy))
        check_table([length])
        self.assume.at_most(count, length)
        if (length, dtype) not in self._counting:
            self._counting[length, dtype] = self.graph.constant(np.arange(length), dtype)
        return self._counting[length, dtype][:count]


@dataclass(frozen=True)
class Operator:
    """An entry of the table."""

    function: Callable[..., Any]
    host_inputs: Collection[int]  # the positions of the inputs that it takes as arrays, because dims depend on them
    outputs: float  # the most outputs that it gives
    on_constants: OnConstants
    choices: Mapping[str, Collection[Any]]  # attributes of which it takes only some values

    def faults(self, inputs: int, outputs: int, attributes: Mapping[str, Any]) -> Iterator[str]:
        """What the function cannot take of a node with these numbers of inputs and outputs, and these attributes."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        kinds = [parameter.kind for parameter in parameters]
        taken = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        if inputs > taken and inspect.Parameter.VAR_POSITIONAL not in kinds:
            yield f"more than {taken} inputs"
        if outputs > self.outputs:
            yield "more than 1 output" if self.outputs == 1 else f"more than {self.outputs} outputs"
        names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
        for name, value in attributes.items():
            if name not in names or (name in self.choices and value not in self.choices[name]):
                yield f"{name}={value!r:.40}"

    def check_none_omitted(self, inputs: Sequence[Any]) -> None:
        """Refuse an omitted input that the function's annotation does not allow. ONNX checks only its own operators."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        by_position = [parameter for parameter in parameters if parameter.kind == parameter.POSITIONAL_OR_KEYWORD]
        for position, (parameter, x) in enumerate(zip(by_position, inputs)):
            if x is None and type(None) not in get_args(get_type_hints(self.function)[parameter.name]):
                raise InvalidArgument(f"input {position} has no name; the operator needs it")


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, host_inputs: Collection[int] = (), outputs: float = 1, on_constants: OnConstants = "evaluator",
    **choices: Collection[Any],
) -> Callable[[Function], Function]:  # fmt: skip
    """A decorator that enters a function in the table. See `Operator` for the arguments."""

    def enter(function: Function) -> Function:
        OPERATORS[name] = Operator(function, host_inputs, outputs, on_constants, choices)
        return function

    return enter


# A layer of constants is left to the program, because ONNX's evaluator is slow on layers, and wrong on some.
layer = functools.partial(operator, on_constants="never")
# The function of a view works on arrays as it does on values.
view = functools.partial(operator, on_constants="function")


def own_operator(name: str, on_constants: OnConstants = "never", **options: Any) -> Any:
    """A decorator that enters one of primlib's own operators in the table."""
    return operator(f"{OWN_DOMAIN}.{name}", on_constants=on_constants, **options)
