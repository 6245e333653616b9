"""One call of a function: its tensors as memories, and a cached primitive to run them through."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

from primlib.attr import Attr
from primlib.errors import InvalidArgument, check_type
from primlib.functional.dynamic_dims import varying_dims, varying_in_layer
from primlib.functional.options import sort_options
from primlib.functional.tensors import Tensor, as_opencl_array, naming, upload, with_opencl_arrays_shared
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.primitives.matmul import Matmul
from primlib.primitives.reorder import Reorder
from primlib.primitives.sources import Variadic
from primlib.primitives.weighted import Weighted
from primlib.runtime.arrays import as_array, is_opencl_array
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.sparse_packing import is_packed_sparse

CACHE_SIZE = 256  # primitives
WORTH_PACKING = 32  # uses of each weight; with fewer, a reorder rivals the product itself


class ArrayCall:
    """One call of the op `kind`: the user's `options`, and its tensors as memories on one engine.

    Inputs are named as `execute` takes them. Those in `optional` may be None, and are then left out. Those in
    `scalars` may have rank 0, and get dims (1,). A function may adjust `inputs` and `dst` before it calls `run`.
    """

    def __init__(
        self,
        kind: type[Op],
        options: dict[str, Any],
        /,
        optional: Collection[str] = ("bias",),
        scalars: Collection[str] = ("bias",),
        **inputs: Tensor | None,
    ) -> None:
        given = sort_options(kind, options)
        self._kind = kind
        self._attr = given.attr
        self._parameters = given.parameters
        self._noise = given.noise
        self._returns_opencl_array = any(map(is_opencl_array, [*inputs.values(), *given.operands.values()]))

        inputs = {name: x for name, x in inputs.items() if x is not None or name not in optional}
        inputs = with_opencl_arrays_shared(inputs)
        operands = with_opencl_arrays_shared(given.operands)
        self._quantization = with_opencl_arrays_shared(given.quantization)
        memories = [x for x in (inputs | operands | self._quantization).values() if isinstance(x, Memory)]
        self._returns_numpy = not memories
        self._engine = _choose_engine(given.engine, memories)

        descs = [given.dst, *self._attr.operands.values(), *(memory.desc for memory in memories)]
        self._float_dtype = "f64" if any(desc and desc.dtype == "f64" for desc in descs) else "f32"
        self.inputs = {name: self._memory(name, x, name in scalars) for name, x in inputs.items()}
        self._operands = {name: self._memory(name, x) for name, x in operands.items()}
        self.dst = self._operands["dst"].desc.dense() if "dst" in self._operands else given.dst
        self._varying: dict[MemoryDesc, tuple[int, ...]] = {}  # an argument's reorder shares its varying dims

    @property
    def descs(self) -> dict[str, MemoryDesc]:
        return {name: memory.desc for name, memory in self.inputs.items()}

    def align(self, *names: str) -> None:
        """Give these inputs (by default, all) one rank, by NumPy's rule for broadcasting."""
        inputs = {name: memory for name, memory in self.inputs.items() if name in names or not names}
        rank = max((memory.desc.ndim for memory in inputs.values()), default=1)
        for name, memory in inputs.items():
            self.inputs[name] = with_dims(memory, with_rank(memory.desc.dims, rank))

    def run(self, **parameters: Any) -> Any:
        """Return the result of the op, which has these parameters besides the user's."""
        return self.results(self.execute(**parameters))

    def results(self, outputs: dict[str, Memory], *others: str, dims: Sequence[int] | None = None) -> Any:
        """Return dst alone, or in a tuple with the `others` and what the attributes have written, such as a mask.

        `dims` are those of dst without some dims of size 1. If they are given, dst and its dropout mask take them.
        """
        results = []
        for name in ("dst", *others, *self._attr.outputs):
            if dims is not None and name in ("dst", "dropout_mask"):
                result = self.result(with_dims(outputs[name], dims or [1]))
                results.append(result if dims or isinstance(result, Memory) else result.reshape(()))
            else:
                results.append(self.result(outputs[name]))
        return tuple(results) if len(results) > 1 else results[0]

    def execute(self, **parameters: Any) -> dict[str, Memory]:
        """Return every output of the op, which has these parameters besides the user's."""
        op = self._op(parameters)
        primitive = _primitive(self._engine, op, self._attr, self.dst is None)
        memories = self._arguments(primitive.pd)
        primitive.execute(_stream(self._engine), **memories, **self._noise)
        return {name: memories[name] for name in [output.name for output in op.outputs] + self._attr.outputs}

    def result(self, output: Memory) -> Any:
        """Return an output as the kind of tensor that the caller gave: a NumPy array, a memory or pyopencl's array."""
        if self._returns_numpy or self._returns_opencl_array:
            output = _in_layout(output, output.desc.with_layout(None), self._varying.get(output.desc, ()))
        if self._returns_numpy:
            return output.to_numpy()
        output.wait()  # the caller's streams are not ordered after ours
        return as_opencl_array(output) if self._returns_opencl_array else output

    def _op(self, parameters: dict[str, Any]) -> Op:
        for name, value in parameters.items():
            if name in self._parameters:
                raise InvalidArgument(f"{name} is {self._parameters[name]!r}; this function sets it to {value!r}")
        inputs = {"srcs": list(self.descs.values())} if issubclass(self._kind, Variadic) else self.descs
        op = self._kind(**{"dst": self.dst, **inputs, **self._parameters, **parameters})
        if op.is_symbolic:
            raise InvalidArgument(f"dst is {op.descs['dst']}; a function needs its dims as integers")
        return op

    def _arguments(self, pd: PrimitiveDesc) -> dict[str, Memory]:
        """Return a memory for each of `pd.descs`: the caller's if it has that layout, a copy, or a new output."""
        descs = pd.descs
        needed = [name for name in self._attr.quants if name not in self._attr.outputs]
        if self._attr.precomputed_reductions:
            needed.append("src_reductions")
        if set(needed) != set(self._quantization):
            names = list(self._quantization)
            raise InvalidArgument(f"the scales and zero points given are {names}; attr needs {needed}")
        given = self.inputs | self._operands | {name: self._quantization_memory(name, descs[name]) for name in needed}
        self._varying = {descs[name]: tuple(desc.varying) for name, desc in pd.op.descs.items() if desc.varying}
        outputs = [output.name for output in pd.op.outputs] + self._attr.outputs
        memories = {}
        for name, desc in descs.items():
            if name in self._noise:  # `execute` converts these
                continue
            if name not in given and name not in outputs:
                raise InvalidArgument(f"{name} is missing; this {self._kind.__name__} needs it")
            if name not in given:
                memories[name] = Memory(desc, self._engine)
            elif given[name].desc.dims != desc.dims:
                raise InvalidArgument(f"{name} has dims {given[name].desc.dims}; attr describes it as {desc.dims}")
            elif name in outputs:  # a sum post-op would overwrite the caller's tensor
                memories[name] = _copy(given[name], desc, self._varying.get(desc, ()))
            else:
                memories[name] = _in_layout(given[name], desc, self._varying.get(desc, ()))
        return memories

    def _memory(self, name: str, tensor: Tensor | None, may_be_scalar: bool = False) -> Memory:
        if isinstance(tensor, Memory):
            if tensor.engine != self._engine:
                raise InvalidArgument(f"{name} is on {tensor.engine}; the call runs on {self._engine}")
            tensor.wait()
            return tensor
        with naming(name):
            return upload(tensor, self._engine, self._float_dtype, may_be_scalar)

    def _quantization_memory(self, name: str, desc: MemoryDesc) -> Memory:
        """Return the scales or zero points of this name as a memory. The caller may leave out their dims of size 1."""
        tensor = self._quantization[name]
        if isinstance(tensor, Memory):
            memory = self._memory(name, tensor)
            return with_dims(memory, desc.dims) if _squeezed(memory.desc.dims) == _squeezed(desc.dims) else memory
        with naming(name):
            array = as_array(tensor)
            if _squeezed(array.shape) == _squeezed(desc.dims):
                array = array.reshape(desc.dims)
            return Memory.from_numpy(array, self._engine, desc)


def _choose_engine(given: Any, memories: Sequence[Memory]) -> Engine:
    if given is not None:
        return check_type("engine", given, Engine)
    return memories[0].engine if memories else Engine()


def _squeezed(dims: tuple[int, ...]) -> list[int]:
    return [size for size in dims if size != 1]


def with_rank(dims: Sequence[int], rank: int) -> list[int]:
    """Return the dims with as many leading 1s as make up the rank."""
    return [1] * (rank - len(dims)) + list(dims)


def with_dims(memory: Memory, dims: Sequence[int]) -> Memory:
    """Return the same elements, with dims of size 1 added or dropped. Only a blocked layout is copied."""
    if memory.desc.dims == tuple(dims):
        return memory
    row_major = MemoryDesc(dims, memory.desc.dtype)
    view = memory.desc.reshape(dims)
    if view is None:
        return _copy(memory, memory.desc.with_layout(None)).view(row_major)
    return memory.view(row_major if view == row_major else view)


def _in_layout(memory: Memory, desc: MemoryDesc, varying: tuple[int, ...]) -> Memory:
    return memory if memory.desc == desc else _copy(memory, desc, varying)


def _copy(memory: Memory, desc: MemoryDesc, varying: tuple[int, ...] = ()) -> Memory:
    copy = Memory(desc, memory.engine)
    _reorder(memory.engine, memory.desc, desc, varying).execute(_stream(memory.engine), src=memory, dst=copy)
    return copy


@functools.lru_cache(CACHE_SIZE)
def _reorder(engine: Engine, src: MemoryDesc, dst: MemoryDesc, varying: tuple[int, ...]) -> Primitive:
    return Primitive(PrimitiveDesc(engine, Reorder(src.with_varying(varying), dst.with_varying(varying))))


@functools.lru_cache(CACHE_SIZE)
def _primitive(engine: Engine, op: Op, attr: Attr, is_dst_free: bool) -> Primitive:
    """Return the primitive for a call. `is_dst_free` says that the caller has asked for no layout of the result."""
    op = op.with_varying(varying_in_layer(op) if isinstance(op, Weighted) else varying_dims(op))
    has_fixed_weights = isinstance(op, (Weighted, Matmul)) and not op.descs["weights"].varying
    if has_fixed_weights and not is_packed_sparse(op.descs["weights"]):
        return Primitive(_with_fewest_reorders(engine, op, attr, is_dst_free))
    return Primitive(PrimitiveDesc(engine, op, attr))


def _with_fewest_reorders(engine: Engine, op: Op, attr: Attr, is_dst_free: bool) -> PrimitiveDesc:
    """Return a descriptor with the implementation that free layouts get, freeing no more arguments than that needs.

    Weights that are used many times always take the implementation's layout, since their reorder pays for itself.
    """
    weights_and_dst = ["weights", "dst"] if is_dst_free else ["weights"]
    choices = [weights_and_dst, [*weights_and_dst, "src"]]
    if _uses_of_each_weight(op) < WORTH_PACKING:
        choices.insert(0, [])
    candidates = [PrimitiveDesc(engine, op.with_any(*names), attr) for names in choices]
    fastest = candidates[-1].impl_name
    return next(pd for pd in candidates if pd.plan.origin == "tuned" or pd.impl_name == fastest)


def _uses_of_each_weight(op: Op) -> int:
    """Return the rows of a matrix, or the pixels of one image, so that all batches of images get one layout."""
    dims = op.descs["dst"].dims
    has_image = isinstance(op, Weighted) and len(dims) > 2
    return math.prod(dims[2:]) if has_image else dims[-2]


@functools.cache
def _stream(engine: Engine) -> Stream:
    return Stream(engine)
