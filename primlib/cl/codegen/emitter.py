"""`io` in templates: every load and store of a tensor, for any layout, type and vector width."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from primlib.cl.codegen import printer
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.codegen.fast_math import OWN_FUNCTIONS, lowered
from primlib.cl.codegen.printer import vector
from primlib.cl.index import LANE, Bound, Index, condition
from primlib.cl.plan import ALIGNMENT, Tensor
from primlib.dtypes import DTYPES, INT4
from primlib.expr import Expr

STORAGE = {
    **{"f32": "float", "f64": "double", "f16": "ushort", "bf16": "ushort", "f8_e4m3": "uchar", "f8_e5m2": "uchar"},
    **{"s32": "int", "s8": "char", "u8": "uchar", "s4": "char", "u4": "uchar"},  # `read` widens 4 bits to 8
}
_NARROW_FLOATS = ("f16", "bf16", "f8_e4m3", "f8_e5m2")
Bounds = Sequence[Bound]


class Emitter:
    """Prints accesses, and collects the functions that they call.

    An offset or bound may depend on `lanes(width)`. The access becomes one vector, a broadcast or a gather to suit.
    With `aligned`, every tensor starts at a multiple of 64 bytes, and vectors go through pointer casts: NVIDIA's
    compiler splits `vload4` into scalar loads.
    """

    def __init__(self, aligned: bool, conversion: Callable[[str, str, int], str], real: str = "float") -> None:
        self._real = real
        self.aligned = aligned
        self.functions: dict[str, str] = {}
        self._conversion = conversion
        self.header_lines: list[str] = []
        self._formulas: dict[Expr, str] = {}

    vector = staticmethod(vector)
    condition = staticmethod(condition)

    def header(self, text: str) -> str:
        """Add `text` to the comment with which the source opens, and print nothing.

        It describes the tile or the blocking. A size that the kernel takes as an argument must stay out of it, or
        problems that could share a program would each get their own.
        """
        self.header_lines += [line.strip() for line in text.splitlines() if line.strip()]
        return ""

    def test(self, bounds: Bounds) -> str:
        """The C test that all bounds hold. Unlike `condition`, it is never empty."""
        return condition(bounds) or "true"

    def guard(self, bounds: Bounds) -> str:
        """The `if (...) ` that goes ahead of a statement, or nothing if the bounds always hold."""
        test = condition(bounds)
        return f"if ({test}) " if test else ""

    def component(self, name: str, lane: int, width: int) -> str:
        """One lane of the variable `name`, which is a scalar if `width` is 1."""
        return name if width == 1 else f"{name}.s{lane:x}"

    def components(self, name: str, width: int) -> list[str]:
        """Each lane of the variable `name`."""
        return [self.component(name, lane, width) for lane in range(width)]

    def vector_of(self, kind: str, values: Iterable[object], form: str = "{}") -> str:
        """A vector literal of the C type `kind`. Each lane is `form` with one of the values in place of `{}`."""
        return f"({kind})({', '.join(form.format(value) for value in values)})"

    def real(self, width: int = 1) -> str:
        """The C type that the kernel computes in. "Floats" below are of this type."""
        return vector(self._real, width)

    def literal(self, value: float) -> str:
        return printer.literal(value, self._real)

    def storage(self, tensor: Tensor, width: int = 1) -> str:
        """The C type of `width` elements as they lie in memory."""
        return vector(STORAGE[tensor.desc.dtype], width)

    def pointer(self, base: str, offset: Index) -> str:
        """The constant stays outside the unsigned sum where it can, so that it folds into the instruction."""
        varying = offset - offset.constant
        if not offset.terms:
            return f"{base} + {offset}" if offset.constant else base
        if offset.constant > 0 and varying.low >= 0:
            return f"{base} + {varying.operand} + {offset.constant}"
        return f"{base} + {offset.operand}" if offset.low >= 0 else f"{base} + (index_t)({offset})"

    def element(self, base: str, offset: Index) -> str:
        """What `pointer` points at."""
        if offset.terms and 0 < offset.constant <= offset.low:
            return f"({self.pointer(base, offset - offset.constant)})[{offset.constant}]"
        return f"{base}[{offset}]" if offset.low >= 0 else f"{base}[(index_t)({offset})]"

    def read(self, tensor: Tensor, offset: Index, width: int = 1, bounds: Bounds = (), fill: str = "0") -> str:
        """Unconverted elements, and `fill` for those out of bounds."""
        kind = self.storage(tensor, width)
        if condition(bounds) == "false":
            return f"({kind})({fill})"
        if width > 1 and LANE not in offset.variables and not _by_lane(bounds):
            return f"({kind})({self.read(tensor, offset, 1, bounds, fill)})"
        has_halves = tensor.desc.dtype in INT4
        splits_bytes = has_halves and not offset.at(0).is_multiple_of(2)
        if width > 1 and (splits_bytes or not is_whole(offset, width, bounds)):
            parts = (self.read(tensor, offset.at(i), 1, _at(bounds, i), fill) for i in range(width))
            return f"({kind})({', '.join(parts)})"
        address, test = self.pointer(tensor.name, offset.at(0)), condition(bounds)
        if has_halves:
            text = self._call("halves", tensor.desc.dtype, width, f"{tensor.name}, {offset.at(0)}")
        elif width == 1:
            text = self.element(tensor.name, offset.at(0))
        elif not self.aligned:
            text = self._call("get", tensor.desc.dtype, width, address)
        elif not self.is_aligned(tensor, offset, width):
            text = f"vload{width}(0, {address})"
        elif kind.startswith("ushort"):
            words = vector("uint", width // 2)
            text, filler = f"*(global const {words} *)({address})", f"({words})((uint)(ushort)({fill}) * 0x10001)"
            return self._call("unpack", "u16", width, f"({test}) ? {text} : {filler}" if test else text)
        else:
            text = f"*(global const {kind} *)({address})"
        return f"(({test}) ? {text} : ({kind})({fill}))" if test else text

    def write(self, tensor: Tensor, offset: Index, value: str, width: int = 1, bounds: Bounds = ()) -> str:
        """A statement that stores unconverted elements, except those out of bounds."""
        assert tensor.desc.dtype not in INT4, "two work-items could share a byte"
        kind = self.storage(tensor, width)
        if width > 1 and not is_whole(offset, width, bounds):
            kept = (i for i in range(width) if condition(_at(bounds, i)) != "false")
            parts = (self.write(tensor, offset.at(i), f"parts.s{i:x}", 1, _at(bounds, i)) for i in kept)
            return "\n".join(["{", f"const {kind} parts = {value};", *parts, "}"])
        address, test = self.pointer(tensor.name, offset.at(0)), condition(bounds)
        if width == 1:
            text = f"{self.element(tensor.name, offset.at(0))} = {value};"
        elif tensor.streams and offset.at(0).is_multiple_of(width):
            text = f"{self._call('stream', tensor.desc.dtype, width, f'{value}, {tensor.name}, {address}')};"
        elif not self.aligned:
            text = f"{self._call('put', tensor.desc.dtype, width, f'{value}, {address}')};"
        elif not self.is_aligned(tensor, offset, width):
            text = f"vstore{width}({value}, 0, {address});"
        elif kind.startswith("ushort"):
            text = f"*(global {vector('uint', width // 2)} *)({address}) = {self._call('pack', 'u16', width, value)};"
        else:
            text = f"*(global {kind} *)({address}) = {value};"
        return f"if ({test}) {text}" if test else text

    def prefetch(self, tensor: Tensor, offset: Index) -> str:
        """A statement that asks a CPU for a cache line. The offset may lie outside the tensor."""
        return f"{self._call('prefetch', tensor.desc.dtype, 1, self.pointer(tensor.name, offset))};"

    def load(self, tensor: Tensor, offset: Index, width: int = 1, bounds: Bounds = ()) -> str:
        """Elements as floats, and 0 for those out of bounds."""
        return self.to_float(tensor, self.read(tensor, offset, width, bounds), width)

    def store(self, tensor: Tensor, offset: Index, value: str, width: int = 1, bounds: Bounds = ()) -> str:
        """A statement that converts floats and stores them."""
        return self.write(tensor, offset, self.from_float(tensor, value, width), width, bounds)

    def finish(
        self, epilogue: Epilogue, coordinates: Sequence[Index], value: str = "", width: int = 1, bounds: Bounds = ()
    ) -> str:
        """A statement that takes `value` through the epilogue and stores it. Every kernel's output ends here."""
        shared = [bound for bound in bounds if not bound.is_by_lane]
        varying = [bound for bound in bounds if bound.is_by_lane]
        value = self.result(epilogue, coordinates, value, width, varying)
        text = self.store(epilogue.output, epilogue.output.at(coordinates), value, width, varying)
        return f"if ({condition(shared)}) {text}" if condition(shared) else text

    def finish_integers(
        self, epilogue: Epilogue, coordinates: Sequence[Index], value: str, width: int = 1, bounds: Bounds = ()
    ) -> str:
        """As `finish`, for sums of an integer type. Left as they are, they reach an integer output exactly."""
        output = epilogue.output
        if epilogue.formula != VALUE or DTYPES[output.desc.dtype].is_float:
            return self.finish(epilogue, coordinates, f"convert_{self.real(width)}_rte({value})", width, bounds)
        value = f"convert_{self.storage(output, width)}_sat({value})"
        return self.write(output, output.at(coordinates), value, width, bounds)

    def result(self, epilogue: Epilogue, coordinates: Sequence[Index], value: str, width: int, bounds: Bounds) -> str:
        """The floats that `finish` would store."""
        named = [tensor for tensor in epilogue.tensors if tensor.name in epilogue.formula.variables()]
        inputs = {tensor.name: self.load(tensor, tensor.at(coordinates), width, bounds) for tensor in named}
        if epilogue.formula == VALUE:
            return value
        return self.apply("epilogue", epilogue.formula, width, value=value, **inputs)

    def apply(self, name: str, formula: Expr, width: int = 1, /, **values: str) -> str:
        """A call of the formula on C expressions of `width` floats. The function is `name`, or `name_float8`."""
        own = {node.op for node in formula.nodes() if node.op in OWN_FUNCTIONS and self._real == "float"}
        name = self._formula_name(name, formula)
        formula = lowered(formula, **{op: self._function("fast", op, width) for op in sorted(own)})
        if width > 1:
            name += f"_{self.real(width)}"
        if name not in self.functions:
            self.functions[name] = printer.function(name, formula, width, self._real)
        return f"{name}({', '.join(values[variable] for variable in formula.variables())})"

    def _formula_name(self, name: str, formula: Expr) -> str:
        """The name that the formula got at its first use. Different formulas of one name are numbered."""
        if formula not in self._formulas:
            taken = {*self._formulas.values(), *self.functions}
            candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
            self._formulas[formula] = next(candidate for candidate in candidates if candidate not in taken)
        return self._formulas[formula]

    def any(self, tests: str, width: int) -> str:
        """Whether a comparison of vectors of 32-bit elements holds in some lane."""
        return self._call("any", "s32", width, tests)

    def define(self, name: str, text: str) -> str:
        """Put a template's own function ahead of the kernel."""
        self.functions.setdefault(name, text)
        return ""

    def to_float(self, tensor: Tensor, value: str, width: int = 1) -> str:
        dtype = tensor.desc.dtype
        if dtype in _NARROW_FLOATS:
            value, dtype = self._call("to_float", dtype, width, value), "f32"
        return value if STORAGE[dtype] == self._real else f"convert_{self.real(width)}({value})"

    def from_float(self, tensor: Tensor, value: str, width: int = 1) -> str:
        dtype = tensor.desc.dtype
        if not DTYPES[dtype].is_float:
            return self._call("rounded", dtype, width, value)
        if dtype != "f64" and self._real == "double":
            value = f"convert_{vector('float', width)}({value})"
        return self._call("from_float", dtype, width, value) if dtype in _NARROW_FLOATS else value

    def is_aligned(self, tensor: Tensor, offset: Index, width: int) -> bool:
        """Whether a pointer to the vector's type may point there."""
        fits = width * DTYPES[tensor.desc.dtype].size <= ALIGNMENT
        return self.aligned and fits and offset.at(0).is_multiple_of(width)

    def _call(self, function: str, dtype: str, width: int, value: str) -> str:
        return f"{self._function(function, dtype, width)}({value})"

    def _function(self, function: str, dtype: str, width: int) -> str:
        """The name of one of the defs in include/convert.cl.mako, which the kernel now has."""
        name = vector(f"{dtype}_{function}", width)
        if name not in self.functions:
            self.functions[name] = self._conversion(function, dtype, width)
        return name


def is_whole(offset: Index, width: int, bounds: Bounds = ()) -> bool:
    """Whether one vector access serves all the lanes."""
    return offset.is_contiguous(width) and not _by_lane(bounds)


def _by_lane(bounds: Bounds) -> bool:
    return any(bound.is_by_lane and condition([bound]) for bound in bounds)


def _at(bounds: Bounds, lane: int) -> Bounds:
    return [bound.at(lane) for bound in bounds]
