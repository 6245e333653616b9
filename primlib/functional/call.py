"""One call: its tensors as memories, and a cached primitive to run them through."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from primlib.arrays import as_array, is_opencl_array
from primlib.attr import Attr, PostSum
from primlib.dtypes import dtype_of
from primlib.engine import Engine
from primlib.errors import InvalidArgument, check_type
from primlib.functional.changing import changing_dims
from primlib.layout import MemoryDesc
from primlib.memory import Memory
from primlib.op import Op
from primlib.primitive import Primitive, PrimitiveDesc
from primlib.primitives.conv import ConvForward
from primlib.primitives.deconv import DeconvForward
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.matmul import Matmul
from primlib.primitives.reorder import Reorder
from primlib.stream import Stream
from primlib.tags import format_tag

Tensor: TypeAlias = "ArrayLike | Memory"
FACTORS = ("_scales", "_zero_points")
CACHE_SIZE = 256  # primitives
WORTH_PACKING = 32  # uses of each weight; with fewer, a reorder rivals the product itself


class Call:
    """One call's tensors, as memories on one engine. Inputs are named as `execute` takes them.

    Those in `optional` may be None, and are then left out. Those in `scalars` may have rank 0, and get dims (1,).
    """

    def __init__(
        self,
        options: dict[str, Any],
        /,
        optional: Collection[str] = ("bias",),
        scalars: Collection[str] = ("bias",),
        **inputs: Tensor | None,
    ) -> None:
        attr, engine, dst = (options.pop(name, None) for name in ("attr", "engine", "dst"))
        self.attr = Attr() if attr is None else check_type("attr", attr, Attr)
        operands = {name: options.pop(name) for name in list(options) if name.startswith("post_op_")}
        self._factors = {name: options.pop(name) for name in list(options) if name.endswith(FACTORS)}
        if operands.keys() != self.attr.operands.keys():
            raise InvalidArgument(f"the operands given are {list(operands)}; attr needs {list(self.attr.operands)}")
        if dst is not None and not isinstance(dst, MemoryDesc):
            operands["dst"] = dst
        if ("dst" in operands) != any(isinstance(post_op, PostSum) for post_op in self.attr.post_ops):
            raise InvalidArgument("dst must be a tensor if attr has a sum post-op, and else a MemoryDesc or None")
        self._gives_opencl = any(map(is_opencl_array, (inputs | operands).values()))
        inputs, operands, self._factors = map(_adopted, (inputs, operands, self._factors))
        memories = [tensor for tensor in (inputs | operands | self._factors).values() if isinstance(tensor, Memory)]
        if engine is None:
            engine = memories[0].engine if memories else Engine()
        self.engine, self.gives_memory = check_type("engine", engine, Engine), bool(memories)
        inputs = {name: x for name, x in inputs.items() if x is not None or name not in optional}
        self.inputs = {name: self._memory(name, x, name in scalars) for name, x in inputs.items()}
        self.operands = {name: self._memory(name, tensor) for name, tensor in operands.items()}
        if "dst" in operands:
            dst = self.operands["dst"].desc.like(self.operands["dst"].desc)
        self.options = {**options, "dst": dst}
        self._runtime: dict[MemoryDesc, frozenset[int]] = {}  # an argument's reorder shares its changing dims

    @property
    def descs(self) -> dict[str, MemoryDesc]:
        return {name: memory.desc for name, memory in self.inputs.items()}

    def align(self, *names: str) -> None:
        """Give these inputs (by default, all) one rank, by NumPy's rule for broadcasting."""
        inputs = {name: memory for name, memory in self.inputs.items() if name in names or not names}
        rank = max(memory.desc.ndim for memory in inputs.values())
        for name, memory in inputs.items():
            self.inputs[name] = with_dims(memory, [*[1] * (rank - memory.desc.ndim), *memory.desc.dims])

    def run(self, make_op: Callable[..., Op]) -> Memory:
        """The dst of the op that `make_op` builds from the inputs' descriptors and the options, all by keyword."""
        return self.execute(make_op(**self.descs, **self.options))["dst"]

    def execute(self, op: Op) -> dict[str, Memory]:
        """Every output of `op`."""
        primitive = _primitive(self.engine, op, self.attr, self.options["dst"] is None)
        descs, outputs = primitive.pd.descs, [output.name for output in op.outputs]
        needed = [name for name in descs if name.endswith(FACTORS)]
        if set(needed) != set(self._factors):
            raise InvalidArgument(f"the scales and zero points given are {list(self._factors)}; attr needs {needed}")
        given = self.inputs | self.operands | {name: self._factor(name, descs[name]) for name in needed}
        self._runtime = {descs[name]: dims for name, dims in primitive.pd.op.runtime.items()}
        memories = {}
        for name, desc in descs.items():
            if name not in given and name not in outputs:
                raise InvalidArgument(f"{name} is missing; this {type(op).__name__} needs it")
            if name not in given:
                memories[name] = Memory(desc, self.engine)
            elif given[name].desc.dims != desc.dims:
                raise InvalidArgument(f"{name} has dims {given[name].desc.dims}; attr describes it as {desc.dims}")
            else:
                memories[name] = _reordered(given[name], desc, name in outputs, self._runtime.get(desc, frozenset()))
        primitive.execute(_stream(self.engine), **memories)
        return {name: memories[name] for name in outputs}

    def result(self, dst: Memory) -> Memory | np.ndarray:
        """An output as the caller gets it."""
        if not self.gives_memory or self._gives_opencl:
            plain = MemoryDesc(dst.desc.dims, dst.desc.dtype)
            dst = _reordered(dst, plain, runtime=self._runtime.get(dst.desc, frozenset()))
        if not self.gives_memory:
            return dst.to_numpy()
        dst._buffer.wait()  # the caller's streams are not ordered after ours
        return _sharing().array(dst) if self._gives_opencl else dst

    def _memory(self, name: str, tensor: Tensor | None, may_be_scalar: bool = False) -> Memory:
        if isinstance(tensor, Memory):
            if tensor.engine != self.engine:
                raise InvalidArgument(f"{name} is on {tensor.engine}; the call runs on {self.engine}")
            tensor._buffer.wait()
            return tensor
        with _naming(name):
            return _upload(tensor, self.engine, may_be_scalar)

    def _factor(self, name: str, desc: MemoryDesc) -> Memory:
        """Scales or zero points, which may leave out the dims of size 1."""
        tensor = self._factors[name]
        if isinstance(tensor, Memory):
            fits = _squeezed(tensor.desc.dims) == _squeezed(desc.dims)
            return with_dims(self._memory(name, tensor), list(desc.dims if fits else tensor.desc.dims))
        with _naming(name):
            array = as_array(tensor)
            fits = _squeezed(array.shape) == _squeezed(desc.dims)
            return Memory.from_numpy(array.reshape(desc.dims) if fits else array, self.engine, desc)


def _sharing() -> Any:
    return importlib.import_module("primlib.cl.sharing")


def _adopted(tensors: dict[str, Any]) -> dict[str, Any]:
    """With memories in place of pyopencl's arrays."""
    return {name: _sharing().memory(x) if is_opencl_array(x) else x for name, x in tensors.items()}


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidArgument(f"{name}: {error}") from None


def _squeezed(dims: tuple[int, ...]) -> list[int]:
    return [size for size in dims if size != 1]


def _upload(tensor: Any, engine: Engine, may_be_scalar: bool) -> Memory:
    """The array in its own order of axes, because a device transposes faster than NumPy does."""
    array = as_array(tensor)
    if isinstance(tensor, (list, tuple, int)) and array.dtype.kind == "i":
        array = array.astype(np.float32)  # Python's numbers carry no storage type
    if may_be_scalar:
        array = np.atleast_1d(array)
    order = tuple(sorted(range(array.ndim), key=lambda dim: -abs(array.strides[dim])))
    desc = MemoryDesc(array.shape, dtype_of(array))
    if array.flags.c_contiguous or 0 in array.strides:
        return Memory.from_numpy(array, engine, desc)
    return Memory.from_numpy(array.transpose(order), engine).view(desc.with_layout(format_tag(order, ())))


def with_dims(memory: Memory, dims: list[int]) -> Memory:
    """The same elements, with dims of size 1 added or dropped."""
    if memory.desc.dims == tuple(dims):
        return memory
    if memory.desc.is_blocked:
        memory = _reordered(memory, MemoryDesc(memory.desc.dims, memory.desc.dtype))
    steps = {digit.dim: digit.stride for digit in memory.desc.digits}
    strides = (steps[dim] for dim in sorted(steps))
    layout = MemoryDesc(dims, memory.desc.dtype, strides=[next(strides, 1) if size > 1 else 1 for size in dims])
    plain = MemoryDesc(dims, memory.desc.dtype)
    return memory.view(plain if layout == plain else layout)


def _reordered(memory: Memory, desc: MemoryDesc, copy: bool = False, runtime: frozenset[int] = frozenset()) -> Memory:
    if memory.desc == desc and not copy:
        return memory
    result = Memory(desc, memory.engine)
    _reorder(memory.engine, memory.desc, desc, runtime).execute(_stream(memory.engine), src=memory, dst=result)
    return result


@functools.lru_cache(CACHE_SIZE)
def _reorder(engine: Engine, src: MemoryDesc, dst: MemoryDesc, runtime: frozenset[int]) -> Primitive:
    return Primitive(PrimitiveDesc(engine, Reorder(src, dst).with_runtime({"src": runtime, "dst": runtime})))


@functools.lru_cache(CACHE_SIZE)
def _primitive(engine: Engine, op: Op, attr: Attr, any_dst: bool) -> Primitive:
    """The implementation that "any" gets. Much-used weights take its layout, and other inputs only if they must."""
    is_layer = isinstance(op, (ConvForward, DeconvForward, InnerProductForward))
    op = op.with_runtime({"src": [0], "dst": [0]} if is_layer else changing_dims(op))
    if not (is_layer or isinstance(op, Matmul)) or "weights" in op.runtime:
        return Primitive(PrimitiveDesc(engine, op, attr))
    packed, dims = ["weights", "dst"] if any_dst else ["weights"], op.descs["dst"].dims
    uses = math.prod(dims[2:]) if is_layer and len(dims) > 2 else dims[-2]  # all batches of images get one layout
    choices = [packed, [*packed, "src"]] if uses >= WORTH_PACKING else [[], packed, [*packed, "src"]]
    candidates = [PrimitiveDesc(engine, op.with_any(*names), attr) for names in choices]
    fastest = candidates[-1].impl_name
    return Primitive(next(pd for pd in candidates if pd.plan.origin == "tuned" or pd.impl_name == fastest))


@functools.cache
def _stream(engine: Engine) -> Stream:
    return Stream(engine)
