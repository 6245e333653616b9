"""The object that templates call `io`. It prints every load and store, for any layout, type and vector width."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

from primlib.cl.codegen import printer
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.codegen.fast_math import lowered, operation_of, own_functions
from primlib.cl.codegen.printer import vector
from primlib.cl.index import LANE, Bound, Index, condition
from primlib.cl.plan import ALIGNMENT, Tensor
from primlib.dtypes import DTYPES, FOUR_BITS
from primlib.expr import Expr

# The C type that holds the bits of an element.
STORAGE = {
    "f64": "double",
    "f32": "float",
    "f16": "ushort",
    "bf16": "ushort",
    "f8_e4m3": "uchar",
    "f8_e5m2": "uchar",
    "e8m0": "uchar",
    "s64": "long",
    "s32": "int",
    "s8": "char",
    "u8": "uchar",
    "s4": "char",  # `read` widens 4 bits to 8
    "u4": "uchar",
    "f4_e2m1": "uchar",
}
_NARROW_FLOATS = ("f16", "bf16", "f8_e4m3", "f8_e5m2", "f4_e2m1", "e8m0")
Bounds = Sequence[Bound]


class Emitter:
    """Prints the accesses of one kernel, and collects the helper functions that they call.

    There are three levels. `read` and `write` move elements as they are stored. `load` and `store` also convert them to
    and from floats. `finish` takes a result through the epilogue before it stores it. Here "floats" have the type that
    the kernel computes in, `real`, which is double if a tensor is f64.

    An offset or a bound may depend on `lanes(width)`. The access becomes a vector, a swizzle, a broadcast or a gather.
    With `aligned`, every tensor starts at a multiple of 64 bytes, and vectors go through pointer casts, because
    NVIDIA's compiler splits `vload4` into scalar loads.

    `conversion(function, dtype, width)` gives the source of a helper function in convert.cl.mako.
    """

    def __init__(self, aligned: bool, conversion: Callable[[str, str, int], str], real: str = "float") -> None:
        self.aligned = aligned
        self.functions: dict[str, str] = {}  # the source of each helper function, by its name
        self.header_lines: list[str] = []
        self.attributes: list[str] = []  # of the kernel, besides the size of its work-group
        self._real = real
        self._conversion = conversion
        self._formula_names: dict[Expr, str] = {}

    # What goes ahead of the kernel.

    def header(self, text: str) -> str:
        """Add `text` to the comment with which the source opens, and print nothing.

        It describes the tile or the blocking. A size that the kernel takes as an argument must stay out of it, or
        problems that could share a program would each get their own.
        """
        self.header_lines += [line.strip() for line in text.splitlines() if line.strip()]
        return ""

    def define(self, name: str, text: str) -> str:
        """Put a template's own function ahead of the kernel, once, and print nothing."""
        self.functions.setdefault(name, text)
        return ""

    def kernel_attribute(self, text: str) -> str:
        """Give the kernel an attribute, such as `intel_reqd_sub_group_size(8)`, and print nothing."""
        if text not in self.attributes:
            self.attributes.append(text)
        return ""

    # Types, values and tests.

    vector = staticmethod(vector)
    condition = staticmethod(condition)

    def real(self, width: int = 1) -> str:
        """The C type of `width` floats."""
        return vector(self._real, width)

    def storage(self, tensor: Tensor, width: int = 1) -> str:
        """The C type of `width` elements as they lie in memory."""
        return vector(STORAGE[tensor.desc.dtype], width)

    def literal(self, value: float) -> str:
        return printer.literal(value, self._real)

    def component(self, name: str, lane: int, width: int) -> str:
        """One lane of the variable `name`, which is a scalar if `width` is 1."""
        return name if width == 1 else f"{name}.s{lane:x}"

    def components(self, name: str, width: int) -> list[str]:
        """Each lane of the variable `name`."""
        return [self.component(name, lane, width) for lane in range(width)]

    def vector_of(self, kind: str, values: Iterable[object], form: str = "{}") -> str:
        """A vector literal of the C type `kind`. Each lane is `form` with one of the values in place of `{}`."""
        return f"({kind})({', '.join(form.format(value) for value in values)})"

    def number(self, index: Index, width: int = 1) -> str:
        """An index as `width` floats."""
        values = [index.at(lane) for lane in range(width)] if LANE in index.variables else [index]
        return self.vector_of(self.real(width), values, f"({self._real})({{}})")

    def test(self, bounds: Bounds) -> str:
        """The C test that all bounds hold. Unlike `condition`, it is never empty."""
        return condition(bounds) or "true"

    def guard(self, bounds: Bounds) -> str:
        """The `if (...) ` that goes ahead of a statement, or nothing if the bounds always hold."""
        test = condition(bounds)
        return f"if ({test}) " if test else ""

    def any(self, tests: str, width: int) -> str:
        """The C test that a comparison of vectors of 32-bit elements holds in some lane."""
        return self._call("any", "s32", width, tests)

    # Addresses.

    def pointer(self, base: str, offset: Index) -> str:
        """The address `base + offset`.

        The offset's constant stays outside the unsigned sum where it can, so that it folds into the instruction.
        """
        if not offset.terms:
            return f"{base} + {offset}" if offset.constant else base
        variable_part = offset - offset.constant
        if offset.constant > 0 and variable_part.low >= 0:
            return f"{base} + {variable_part.operand} + {offset.constant}"
        return f"{base} + {offset.operand}" if offset.low >= 0 else f"{base} + (index_t)({offset})"

    def element(self, base: str, offset: Index) -> str:
        """The element that `pointer` points at."""
        if offset.terms and 0 < offset.constant <= offset.low:
            return f"({self.pointer(base, offset - offset.constant)})[{offset.constant}]"
        return f"{base}[{offset}]" if offset.low >= 0 else f"{base}[(index_t)({offset})]"

    def is_aligned(self, tensor: Tensor, offset: Index, width: int) -> bool:
        """Whether a pointer to a vector of `width` elements may point at this offset."""
        fits = width * DTYPES[tensor.desc.dtype].size <= ALIGNMENT
        return self.aligned and fits and offset.at(0).is_multiple_of(width)

    def prefetch(self, tensor: Tensor, offset: Index) -> str:
        """A statement that asks a CPU for a cache line. The offset may lie outside the tensor."""
        return self._call("prefetch", tensor.desc.dtype, 1, self.pointer(tensor.name, offset)) + ";"

    # Elements as they are stored.

    def read(self, tensor: Tensor, offset: Index, width: int = 1, bounds: Bounds = (), fill: str = "0") -> str:
        """An expression for unconverted elements, with `fill` for those out of bounds."""
        kind = self.storage(tensor, width)
        if condition(bounds) == "false":
            return f"({kind})({fill})"
        if width > 1:
            is_broadcast = LANE not in offset.variables and not _differ_by_lane(bounds)
            if is_broadcast:
                return f"({kind})({self.read(tensor, offset, 1, bounds, fill)})"
            picks = _picks_from_one_vector(offset, width, bounds)
            if picks and tensor.desc.dtype not in FOUR_BITS:
                whole = self._read_whole(tensor, offset.at(picks.index(0)), max(picks) + 1, condition(bounds), fill)
                return f"({whole}).s{''.join(f'{pick:x}' for pick in picks)}"
            starts_inside_byte = tensor.desc.dtype in FOUR_BITS and not offset.at(0).is_multiple_of(2)
            if starts_inside_byte or not is_whole(offset, width, bounds):
                each = (self.read(tensor, offset.at(lane), 1, _at(bounds, lane), fill) for lane in range(width))
                return self.vector_of(kind, each)
        return self._read_whole(tensor, offset.at(0), width, condition(bounds), fill)

    def _read_whole(self, tensor: Tensor, start: Index, width: int, test: str, fill: str) -> str:
        """One access to `width` neighbouring elements, which is made only if `test` is empty or holds."""
        dtype = tensor.desc.dtype
        kind = self.storage(tensor, width)
        address = self.pointer(tensor.name, start)
        if dtype in FOUR_BITS:
            text = self._call("nibbles", dtype, width, f"{tensor.name}, {start}")
        elif width == 1:
            text = self.element(tensor.name, start)
        elif not self.aligned:
            text = self._call("load", dtype, width, address)
        elif not self.is_aligned(tensor, start, width):
            text = f"vload{width}(0, {address})"
        elif STORAGE[dtype] == "ushort":
            return self._read_as_words(address, width, test, fill)
        else:
            text = f"*(global const {kind} *)({address})"
        return f"(({test}) ? {text} : ({kind})({fill}))" if test else text

    def _read_as_words(self, address: str, width: int, test: str, fill: str) -> str:
        """An aligned vector of 16-bit elements, loaded as 32-bit words."""
        kind = vector("uint", width // 2)
        words = f"*(global const {kind} *)({address})"
        if test:
            words = f"({test}) ? {words} : ({kind})((uint)(ushort)({fill}) * 0x10001)"
        return self._call("unpack", "u16", width, words)

    def write(self, tensor: Tensor, offset: Index, value: str, width: int = 1, bounds: Bounds = ()) -> str:
        """A statement that stores unconverted elements, except those out of bounds.

        If the tensor `fills_padding`, the lanes out of bounds must be padding, and they get zeros.
        """
        assert tensor.desc.dtype not in FOUR_BITS, "two work-items could share a byte"
        if width == 1 or is_whole(offset, width, bounds):
            return self.guard(bounds) + self._write_whole(tensor, offset.at(0), value, width)
        lines = ["{", f"const {self.storage(tensor, width)} parts = {value};"]
        parts = self.components("parts", width)
        if tensor.fills_padding:
            parts = [_or_zero(self.test(_at(bounds, lane)), part) for lane, part in enumerate(parts)]
            bounds = ()
        if is_whole(offset, width, bounds):
            kept = self.vector_of(self.storage(tensor, width), parts, f"({self.storage(tensor)})({{}})")
            return "\n".join([*lines, self._write_whole(tensor, offset.at(0), kept, width), "}"])
        for lane, part in enumerate(parts):
            if condition(_at(bounds, lane)) != "false":
                lines.append(self.write(tensor, offset.at(lane), part, 1, _at(bounds, lane)))
        return "\n".join([*lines, "}"])

    def _write_whole(self, tensor: Tensor, start: Index, value: str, width: int) -> str:
        """A statement that stores `width` neighbouring elements with one access."""
        dtype = tensor.desc.dtype
        address = self.pointer(tensor.name, start)
        if width == 1:
            return f"{self.element(tensor.name, start)} = {value};"
        if tensor.streams and start.is_multiple_of(width):
            return self._call("stream", dtype, width, f"{value}, {tensor.name}, {address}") + ";"
        if not self.aligned:
            return self._call("store", dtype, width, f"{value}, {address}") + ";"
        if not self.is_aligned(tensor, start, width):
            return f"vstore{width}({value}, 0, {address});"
        if STORAGE[dtype] == "ushort":
            return f"*(global {vector('uint', width // 2)} *)({address}) = {self._call('pack', 'u16', width, value)};"
        return f"*(global {self.storage(tensor, width)} *)({address}) = {value};"

    # Elements as floats.

    def load(self, tensor: Tensor, offset: Index, width: int = 1, bounds: Bounds = ()) -> str:
        """An expression for elements as floats, with 0 for those out of bounds."""
        return self.to_float(tensor, self.read(tensor, offset, width, bounds), width)

    def store(self, tensor: Tensor, offset: Index, value: str, width: int = 1, bounds: Bounds = ()) -> str:
        """A statement that converts floats and stores them."""
        return self.write(tensor, offset, self.from_float(tensor, value, width), width, bounds)

    def to_float(self, tensor: Tensor, value: str, width: int = 1) -> str:
        """The tensor's stored elements in `value`, converted to floats."""
        dtype = tensor.desc.dtype
        if dtype in _NARROW_FLOATS:
            value = self._call("to_float", dtype, width, value)
            dtype = "f32"
        return value if STORAGE[dtype] == self._real else f"convert_{self.real(width)}({value})"

    def from_float(self, tensor: Tensor, value: str, width: int = 1) -> str:
        """The floats in `value`, rounded to the tensor's type. Integers saturate."""
        dtype = tensor.desc.dtype
        if not DTYPES[dtype].is_float:
            return self._call("rounded", dtype, width, value)
        if dtype != "f64" and self._real == "double":
            value = f"convert_{vector('float', width)}({value})"
        return self._call("from_float", dtype, width, value) if dtype in _NARROW_FLOATS else value

    # Formulas and epilogues.

    def finish(
        self, epilogue: Epilogue, coordinates: Sequence[Index], value: str = "", width: int = 1, bounds: Bounds = ()
    ) -> str:
        """A statement that takes `value` through the epilogue and stores it. Every kernel's output ends here."""
        shared_bounds = [bound for bound in bounds if not bound.is_by_lane]
        lane_bounds = [bound for bound in bounds if bound.is_by_lane]
        result = self.result(epilogue, coordinates, value, width, lane_bounds)
        store = self.store(epilogue.output, epilogue.output.at(coordinates), result, width, lane_bounds)
        return self.guard(shared_bounds) + store

    def finish_integers(
        self, epilogue: Epilogue, coordinates: Sequence[Index], value: str, width: int = 1, bounds: Bounds = ()
    ) -> str:
        """Like `finish`, for a `value` of an integer type.

        If the epilogue changes nothing and the output has integers too, the value never becomes a float and is exact.
        """
        output = epilogue.output
        if epilogue.formula != VALUE or DTYPES[output.desc.dtype].is_float:
            return self.finish(epilogue, coordinates, f"convert_{self.real(width)}_rte({value})", width, bounds)
        saturated = f"convert_{self.storage(output, width)}_sat({value})"
        return self.write(output, output.at(coordinates), saturated, width, bounds)

    def result(self, epilogue: Epilogue, coordinates: Sequence[Index], value: str, width: int, bounds: Bounds) -> str:
        """An expression for the floats that `finish` would store."""
        if epilogue.formula == VALUE:
            return value
        names = epilogue.formula.variables()
        operands = [tensor for tensor in epilogue.tensors if tensor.name in names]
        loads = {tensor.name: self.load(tensor, tensor.at(coordinates), width, bounds) for tensor in operands}
        return self.apply("epilogue", epilogue.formula, width, value=value, **loads)

    def apply(self, name: str, formula: Expr, width: int = 1, /, **values: str) -> str:
        """A call of the formula on C expressions of `width` floats. The function is `name`, or `name_float8`."""
        name = self._formula_name(name, formula)
        if width > 1:
            name += f"_{self.real(width)}"
        formula = lowered(formula, **self._fast_functions(formula, width))
        if name not in self.functions:
            self.functions[name] = printer.function(name, formula, width, self._real)
        return f"{name}({', '.join(values[variable] for variable in formula.variables())})"

    def _formula_name(self, name: str, formula: Expr) -> str:
        """The name that the formula got at its first use. Different formulas of one name are numbered."""
        if formula not in self._formula_names:
            taken = {*self._formula_names.values(), *self.functions}
            candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
            self._formula_names[formula] = next(candidate for candidate in candidates if candidate not in taken)
        return self._formula_names[formula]

    def _fast_functions(self, formula: Expr, width: int) -> dict[str, str]:
        """The helper functions that stand in for the driver's in this formula, by the operation that they compute."""
        defs = own_functions(self._real, width)
        operations = sorted(set(map(operation_of, formula.nodes())).intersection(defs))
        return {operation: self._helper(defs[operation], operation, width) for operation in operations}

    def _call(self, function: str, dtype: str, width: int, arguments: str) -> str:
        return f"{self._helper(function, dtype, width)}({arguments})"

    def _helper(self, function: str, dtype: str, width: int) -> str:
        """Add the helper function that the def `function` of convert.cl.mako prints, and return its name."""
        name = vector(f"{dtype}_{function}", width)
        if name not in self.functions:
            self.functions[name] = self._conversion(function, dtype, width)
        return name


def is_whole(offset: Index, width: int, bounds: Bounds = ()) -> bool:
    """Whether one vector access serves all the lanes."""
    return offset.is_contiguous(width) and not _differ_by_lane(bounds)


def _picks_from_one_vector(offset: Index, width: int, bounds: Bounds) -> list[int] | None:
    """If the lanes only swap or repeat the elements of one vector, which of those elements each lane takes."""
    if offset.is_contiguous(width) or _differ_by_lane(bounds):
        return None
    first = offset.at(0)
    distances = []
    for lane in range(width):
        distance = offset.at(lane) - first
        if distance.terms or abs(distance.constant) >= width:
            return None
        distances.append(distance.constant)
    picks = [distance - min(distances) for distance in distances]
    length = max(picks) + 1
    return picks if length in (2, 4, 8, 16) and len(set(picks)) == length else None


def _or_zero(test: str, value: str) -> str:
    """The C expression that is `value` if the test holds, and otherwise 0."""
    return {"true": value, "false": "0"}.get(test, f"({test}) ? {value} : 0")


def _differ_by_lane(bounds: Bounds) -> bool:
    return any(bound.is_by_lane and condition([bound]) for bound in bounds)


def _at(bounds: Bounds, lane: int) -> Bounds:
    return [bound.at(lane) for bound in bounds]
