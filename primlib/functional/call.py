"""One call: its tensors as memories, and a cached primitive to run them through."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from primlib.attr import Attr, PostSum
from primlib.errors import InvalidArgument, check_type
from primlib.functional.dynamic_dims import changing_dims
from primlib.functional.tensors import Tensor, adopted, naming, sharing, upload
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

FACTORS = ("_scales", "_zero_points")
CACHE_SIZE = 256  # primitives
WORTH_PACKING = 32  # uses of each weight; with fewer, a reorder rivals the product itself


class Call:
    """One call of the op `kind`: the user's `options`, and its tensors as memories on one engine.

    Inputs are named as `execute` takes them. Those in `optional` may be None, and are then left out. Those in
    `scalars` may have rank 0, and get dims (1,).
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
        attr, engine, dst = (options.pop(name, None) for name in ("attr", "engine", "dst"))
        self.attr = Attr() if attr is None else check_type("attr", attr, Attr)
        operands = {name: options.pop(name) for name in list(options) if name.startswith("post_op_")}
        factors = {name: options.pop(name) for name in list(options) if name.endswith(FACTORS)}
        _check_keywords(kind, options)
        _check_operands(self.attr, operands, dst)
        if dst is not None and not isinstance(dst, MemoryDesc):
            operands["dst"], dst = dst, None
        self._gives_opencl = any(map(is_opencl_array, (inputs | operands).values()))
        inputs, operands, self._factors = map(adopted, (inputs, operands, factors))
        memories = [tensor for tensor in (inputs | operands | self._factors).values() if isinstance(tensor, Memory)]
        if engine is None:
            engine = memories[0].engine if memories else Engine()
        self.engine, self._gives_memory = check_type("engine", engine, Engine), bool(memories)
        typed = [dst, *self.attr.operands.values(), *(memory.desc for memory in memories)]
        self._real = "f64" if any(desc and desc.dtype == "f64" for desc in typed) else "f32"
        inputs = {name: x for name, x in inputs.items() if x is not None or name not in optional}
        self.inputs = {name: self._memory(name, x, name in scalars) for name, x in inputs.items()}
        self._operands = {name: self._memory(name, tensor) for name, tensor in operands.items()}
        if old := self._operands.get("dst"):
            dst = old.desc.like(old.desc)
        self._kind, self._options, self.dst = kind, options, dst
        self._runtime: dict[MemoryDesc, frozenset[int]] = {}  # an argument's reorder shares its changing dims

    @property
    def descs(self) -> dict[str, MemoryDesc]:
        return {name: memory.desc for name, memory in self.inputs.items()}

    def align(self, *names: str) -> None:
        """Give these inputs (by default, all) one rank, by NumPy's rule for broadcasting."""
        inputs = {name: memory for name, memory in self.inputs.items() if name in names or not names}
        rank = max((memory.desc.ndim for memory in inputs.values()), default=1)
        for name, memory in inputs.items():
            self.inputs[name] = with_dims(memory, [*[1] * (rank - memory.desc.ndim), *memory.desc.dims])

    def run(self, **parameters: Any) -> Any:
        """The result, for an op with these parameters besides the options."""
        return self.result(self.execute(**parameters)["dst"])

    def execute(self, **parameters: Any) -> dict[str, Memory]:
        """Every output of that op."""
        if repeated := [name for name in parameters if name in self._options]:
            name = repeated[0]
            raise InvalidArgument(f"{name} is {self._options[name]!r}; this function sets it to {parameters[name]!r}")
        tensors = {"srcs": list(self.descs.values())} if issubclass(self._kind, Variadic) else self.descs
        op = self._kind(**{"dst": self.dst, **tensors, **self._options, **parameters})
        primitive = _primitive(self.engine, op, self.attr, self.dst is None)
        descs = {name: desc.fixed() for name, desc in primitive.pd.descs.items()}
        outputs = [output.name for output in op.outputs]
        needed = list(self.attr.quants)
        if set(needed) != set(self._factors):
            raise InvalidArgument(f"the scales and zero points given are {list(self._factors)}; attr needs {needed}")
        given = self.inputs | self._operands | {name: self._factor(name, descs[name]) for name in needed}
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
        if not self._gives_memory or self._gives_opencl:
            plain = MemoryDesc(dst.desc.dims, dst.desc.dtype)
            dst = _reordered(dst, plain, runtime=self._runtime.get(dst.desc, frozenset()))
        if not self._gives_memory:
            return dst.to_numpy()
        dst._buffer.wait()  # the caller's streams are not ordered after ours
        return sharing().array(dst) if self._gives_opencl else dst

    def _memory(self, name: str, tensor: Tensor | None, may_be_scalar: bool = False) -> Memory:
        if isinstance(tensor, Memory):
            if tensor.engine != self.engine:
                raise InvalidArgument(f"{name} is on {tensor.engine}; the call runs on {self.engine}")
            tensor._buffer.wait()
            return tensor
        with naming(name):
            return upload(tensor, self.engine, self._real, may_be_scalar)

    def _factor(self, name: str, desc: MemoryDesc) -> Memory:
        """Scales or zero points, which may leave out the dims of size 1."""
        tensor = self._factors[name]
        if isinstance(tensor, Memory):
            fits = _squeezed(tensor.desc.dims) == _squeezed(desc.dims)
            return with_dims(self._memory(name, tensor), list(desc.dims if fits else tensor.desc.dims))
        with naming(name):
            array = as_array(tensor)
            fits = _squeezed(array.shape) == _squeezed(desc.dims)
            return Memory.from_numpy(array.reshape(desc.dims) if fits else array, self.engine, desc)


def _check_keywords(kind: type[Op], options: dict[str, Any]) -> None:
    known = [field.name for field in dataclasses.fields(kind) if field.kw_only and field.init]
    for name, value in options.items():
        if name not in known:
            listed = ", ".join([*known, "engine", "attr", "dst"])
            raise InvalidArgument(f"{name} is {value!r}, but there is no such keyword; {kind.__name__} takes {listed}")


def _check_operands(attr: Attr, operands: dict[str, Any], dst: Any) -> None:
    if operands.keys() != attr.operands.keys():
        raise InvalidArgument(f"the operands given are {list(operands)}; attr needs {list(attr.operands)}")
    is_tensor = dst is not None and not isinstance(dst, MemoryDesc)
    if is_tensor != any(isinstance(post_op, PostSum) for post_op in attr.post_ops):
        raise InvalidArgument(
            f"dst has type {type(dst).__name__}; it must be a tensor if attr has a sum post-op, "
            "and else a MemoryDesc or None"
        )


def _squeezed(dims: tuple[int, ...]) -> list[int]:
    return [size for size in dims if size != 1]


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
    is_layer = isinstance(op, Weighted)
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
