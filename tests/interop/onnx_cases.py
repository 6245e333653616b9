"""Seeded random models of one operator, with attributes, types and empty tensors that exporters rarely write."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from primlib.interop.onnx import load
from primlib.interop.onnx.operators import ON_CONSTANTS

UNARY = "Abs Neg Reciprocal Sqrt Exp Log Sin Cos Tanh Erf Floor Round Ceil Sign Relu Sigmoid Softplus Softsign IsNaN"
BINARY = "Add Sub Mul Div Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "Sum Mean Prod Max Min L1 L2 SumSquare LogSum LogSumExp"
TYPES = ("f4", "f4", "f8", "f2", "i8", "i4", "i1", "u1")


class Case:
    """Each method from `unary` on, unless it is private, draws an operator's name, its inputs and its attributes."""

    def __init__(self, seed):
        self._rng, self._outputs = np.random.default_rng(seed), 1
        self.opset = self._pick(13, 14, 17, 18, 19, 21, 23, 24)
        self.family = FAMILIES[seed % len(FAMILIES)]
        self.kind, inputs, attributes = getattr(self, self.family)()
        self.attributes = {name: value for name, value in attributes.items() if value is not None}
        self.arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
        names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
        constant = 1 if self.kind in ON_CONSTANTS else self._pick(0, 0.5, 0.5, 1)
        self.inputs = {name: x for name, x in self.arrays.items() if self._rng.random() >= constant}
        node = helper.make_node(self.kind, names, [f"y{i}" for i in range(self._outputs)], **self.attributes)
        weights = [numpy_helper.from_array(x, name) for name, x in self.arrays.items() if name not in self.inputs]
        graph = helper.make_graph([node], "g", [*map(port, self.inputs, self.inputs.values())], [], weights)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output)
        self.proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def _expected(self):
        """ONNX Runtime's results, which also give the outputs their types. None if it refuses the model."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            results = onnxruntime.InferenceSession(self.proto.SerializeToString(), options).run(None, self.inputs)
        except Exception:
            return None
        self.declare_outputs(results)
        return results

    def declare_outputs(self, results):
        for output, result in zip(self.proto.graph.output, results):
            output.CopyFrom(port(output.name, result))

    def _pick(self, *items):
        return items[self._rng.integers(len(items))]

    def _int(self, low, high, count=None):
        return np.asarray(self._rng.integers(low, high + 1, count)).tolist()

    def _maybe(self, value):
        return self._pick(None, value)

    def _dims(self, low=0, high=4):
        return [self._pick(*[1, 2, 3, 4, 5] * 5, 0) for _ in range(self._int(low, high))]

    def _part(self, dims):
        """Dims that broadcast to these."""
        return [self._pick(size, size, 1) for size in dims[self._int(0, len(dims)) :]]

    def _axis(self, rank):
        return self._int(-rank, rank - 1)

    def _axes(self, rank, low=0):
        return [int(axis) - self._pick(0, rank) for axis in self._rng.permutation(rank)[: self._int(low, rank)]]

    def _data(self, dims, dtype="f4", largest=None):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return np.asarray(self._rng.integers(-12, 13, dims) / 4).astype(dtype)
        largest = largest or self._pick(3, 127, 2**26 if dtype.itemsize > 1 else 9)
        values = np.asarray(self._rng.integers(-largest, largest + 1, dims))
        return values > 0 if dtype.kind == "b" else values.astype(dtype)

    def _any(self, low=0, high=4):
        return self._data(self._dims(low, high), self._pick(*TYPES, "?"))

    def unary(self):
        x = self._data(self._dims(), self._pick("f4", *TYPES))
        if x.dtype.kind == "f" and x.size:
            x.flat[0] = self._pick(np.nan, 0, -0.0, 30, -30)
        return self._pick(*UNARY.split()), [x], {}

    def activation(self):
        kind = self._pick("LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "HardSigmoid", "Swish")
        return kind, [self._data(self._dims())], {"alpha": self._maybe(self._pick(0.25, 2.0, 1.5))}

    def binary(self):
        dims, dtype, kind = self._dims(), self._pick(*TYPES), self._pick(*BINARY.split())
        a, b = self._data(self._part(dims), dtype), self._data(self._part(dims), dtype)
        return kind, [a, np.where(b == 0, 1, b).astype(dtype) if kind == "Div" else b], {}

    def power(self):
        dims = self._dims()
        a = self._data(dims, self._pick("f4", "f8", "i4", "i8"), 9)
        b = self._rng.integers(0, 14 if a.dtype == "i8" else 9, self._part(dims))
        return "Pow", [a, np.asarray(b).astype(self._pick("f4", "i8", "i4"))], {}

    def choice(self):
        x = self._data(self._dims(), self._pick(*TYPES))
        if self._pick(0, 1):
            return "Where", [self._data(self._part(x.shape), "?"), x, self._data(self._part(x.shape), x.dtype)], {}
        return "Clip", [x, self._maybe(self._data([], x.dtype)), self._maybe(self._data([], x.dtype))], {}

    def cast(self):
        x, like = self._any(), self._any()
        x = abs(x) if x.dtype.kind == "f" and like.dtype == "u1" else x
        if self._pick(0, 1):
            return "CastLike", [x, like], {}
        return "Cast", [x], {"to": helper.np_dtype_to_tensor_dtype(like.dtype)}

    def reduction(self):
        kind = "Reduce" + self._pick(*REDUCTIONS.split())
        x = self._data(self._dims(0, 3), self._pick("f4", *([] if "Log" in kind else TYPES)), 9)
        x = x.clip(-1, 2) if kind == "ReduceProd" else x
        kind = kind if x.size else self._pick("ReduceSum", "ReduceProd")  # the others are undefined, or refused
        axes, options = self._maybe(self._axes(x.ndim)), {"keepdims": self._pick(None, 0, 1)}
        if self.opset < 18 and kind != "ReduceSum":
            return kind, [x], options | {"axes": axes or None}
        return kind, [x, _ints(axes)], options | {"noop_with_empty_axes": self._maybe(1)}

    def position(self):
        x = self._data(self._int(1, 4, self._int(1, 3)), self._pick(*TYPES))
        options = {"axis": self._axis(x.ndim), "keepdims": self._maybe(0), "select_last_index": self._maybe(1)}
        return self._pick("ArgMax", "ArgMin"), [x], options

    def cumulative(self):
        x = self._any(1)
        return "CumSum", [x, self._axis(x.ndim)], {"exclusive": self._maybe(1), "reverse": self._maybe(1)}

    def shaping(self):
        x = self._any(1)
        return self._pick(
            ("Reshape", [x, _ints([0, -1])], {}),
            ("Reshape", [x, _ints(x.shape[::-1])], {"allowzero": 1}),
            ("Flatten", [x], {"axis": self._int(-x.ndim, x.ndim)}),
            ("Squeeze", [x, self._maybe(_ints([i - x.ndim for i, n in enumerate(x.shape) if n == 1] or None))], {}),
            ("Unsqueeze", [x, _ints(self._axes(x.ndim + 1)[:2])], {}),
            ("Transpose", [x], {"perm": self._maybe(self._rng.permutation(x.ndim).tolist())}),
            ("Shape", [x], {"start": self._maybe(self._int(-6, 6)), "end": self._maybe(self._int(-6, 6))}),
            ("Concat", [x, x, x[:0]][: self._int(1, 3)], {"axis": self._pick(0, -x.ndim)}),
            ("Expand", [x, _ints([2, *(self._int(0, 3) if n == 1 else self._pick(1, n) for n in x.shape)])], {}),
            ("Tile", [x, _ints(self._int(0, 3, x.ndim))], {}),
            ("Trilu", [x, self._maybe(self._pick(-2, 0, 1, 2**40))], {"upper": self._maybe(0)}),
        )

    def split(self):
        x, self._outputs = self._any(1), self._int(1, 3)
        axis = self._axis(x.ndim)
        sizes = self._maybe(np.diff([0, *sorted(self._int(0, x.shape[axis], self._outputs - 1)), x.shape[axis]]))
        count = self._outputs if sizes is None and self.opset >= 18 else None
        return "Split", [x, sizes], {"axis": axis, "num_outputs": count}

    def slicing(self):
        x = self._any(1)
        axes = self._axes(x.ndim, 1)
        starts, ends = ([self._pick(*range(-6, 7), -(2**63), 2**62) for _ in axes] for _ in range(2))
        steps = [self._pick(1, 2, -1, -3, 2**30) for _ in axes]
        return "Slice", [x, _ints(starts), _ints(ends), self._maybe(_ints(axes)), self._maybe(_ints(steps))], {}

    def gather(self):
        x, kind = self._any(1, 3), self._pick("Gather", "GatherElements", "GatherND")
        axis = self._axis(x.ndim)
        if kind == "GatherND":
            sizes = np.maximum(1, x.shape[: self._int(1, x.ndim)])
            return kind, [x, self._rng.integers(-sizes, sizes, [*self._dims(0, 2), len(sizes)])], {}
        dims = self._dims(0, 2) if kind == "Gather" else [self._int(min(1, size), size) for size in x.shape]
        indices = self._rng.integers(-x.shape[axis], max(1, x.shape[axis]), dims)
        return kind, [x, np.asarray(indices).astype(self._pick("i4", "i8"))], {"axis": axis}

    def padding(self):
        x = self._any(1)
        axes = self._maybe(self._axes(x.ndim, 1)) if self.opset >= 18 else None
        pads = _ints(self._int(self._pick(0, -1), 3, 2 * (len(axes) if axes else x.ndim)))
        mode = self._pick(None, "constant", "edge", "reflect", *["wrap"] * (self.opset >= 19))
        return "Pad", [x, pads, self._maybe(self._data([], x.dtype)), *[_ints(axes)] * bool(axes)], {"mode": mode}

    def blocks(self):
        x, size = self._data([self._int(0, 2), 36, 6, 6]), self._int(1, 3)
        if self._pick(0, 1):
            return "SpaceToDepth", [x], {"blocksize": size}
        return "DepthToSpace", [x], {"blocksize": size, "mode": self._pick(None, "DCR", "CRD")}

    def sequence(self):
        dtype = self._pick("i8", "i4", "f4", "f8")
        start, limit, delta = self._data([3], dtype, 20)
        if self._pick(0, 1, 1):
            return "Range", [start, limit, delta], {}
        return "ConstantOfShape", [_ints(self._dims())], {"value": self._maybe(numpy_helper.from_array(start[None]))}

    def on_constants(self):
        x = self._data(self._int(1, 4, 2), self._pick("f4", "i8", "i4"), 9)
        axis, rows = self._axis(2), self._rng.permutation(len(x))[:2, None] - self._pick(0, len(x))
        reduction = {"reduction": self._pick(None, "add", "mul")} if self.opset >= 16 else {}
        return self._pick(
            ("Mod", [x, np.where(x == 0, 2, x)[::-1]], {"fmod": 1 if x.dtype == "f4" else self._maybe(1)}),
            ("NonZero", [x], {}),
            ("Compress", [x, self._data([x.shape[axis]], "?")], {"axis": self._maybe(axis)}),
            ("EyeLike", [x], {"k": self._int(-2, 2)}),
            ("OneHot", [x.astype("i8"), 5, np.float32([2, 3])], {"axis": self._axis(3)}),
            ("ScatterND", [x, rows, -x[: len(rows)]], reduction),
            ("ScatterElements", [x, rows, -x[: len(rows), :1]], reduction),
        )

    def product(self):
        (m, k, n), batch, turned = self._dims(3, 3), self._dims(0, 2), self._int(0, 1, 2)
        if self._pick(0, 1):
            a, b = self._pick([k], [*self._part(batch), m, k]), self._pick([k], [*self._part(batch), k, n])
            return "MatMul", [self._data(a), self._data(b)], {}
        a, b = self._data([k, m] if turned[0] else [m, k]), self._data([n, k] if turned[1] else [k, n])
        options = {
            "transA": turned[0],
            "transB": turned[1],
            "alpha": self._maybe(0.5),
            "beta": self._pick(None, 0.0, 2.0),
        }
        return "Gemm", [a, b, self._maybe(self._data(self._part([m, n])))], options

    def normalization(self):
        x = self._data(self._int(1, 5, self._int(2, 4)))  # empty ones can crash ONNX Runtime
        axis, channels = self._axis(x.ndim), [self._data(x.shape[1:2]) for _ in range(3)]
        factors, epsilon = [self._data(self._part(x.shape[axis:])) for _ in range(2)], {"epsilon": self._pick(0.5, 0.1)}
        kind, inputs, options = self._pick(
            (self._pick("Softmax", "LogSoftmax"), [], {"axis": self._maybe(axis)}),
            ("LayerNormalization", [factors[0], self._maybe(factors[1])], {"axis": axis} | epsilon),
            ("RMSNormalization", factors[:1], {"axis": axis} | epsilon),
            ("BatchNormalization", [*channels, abs(channels[0])], epsilon),
            ("InstanceNormalization", channels[:2], epsilon),
            ("GroupNormalization", channels[:2], {"num_groups": self._pick(1, x.shape[1])} | epsilon),
            ("LRN", [], {"size": self._pick(1, 3, 5), "alpha": self._maybe(2.0), "bias": self._maybe(2.0)}),
        )
        self.opset = max(self.opset, {"LayerNormalization": 17, "GroupNormalization": 21}.get(kind, 0))
        self._outputs = self._int(1, 3) if kind == "LayerNormalization" else 1
        return kind, [x, *inputs], options

    def attention(self):
        self.opset, (batch, groups, share, queries, keys) = self._pick(23, 24), self._int(1, 3, 5)
        heads = (groups * share, queries), (groups, keys), (groups, keys)
        inputs, options = [self._data([batch, *dims, 4]) for dims in heads], {"scale": self._maybe(0.25)}
        if self._pick(0, 1):
            inputs = [x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in inputs]
            options |= {"q_num_heads": groups * share, "kv_num_heads": groups}
        mask = self._data([*self._part([batch, groups * share]), queries, keys], self._pick("f4", "?"))
        mask[..., 0] = 1
        return (
            "Attention",
            [*inputs, self._maybe(mask), *[None] * self._pick(0, 2)],
            options | {"is_causal": self._maybe(1)},
        )

    def _window(self):
        rank, auto_pad = self._pick(1, 2, 2, 3), self._pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
        kernel, options = self._int(1, 3, rank), {"strides": self._maybe(self._int(1, 3, rank)), "auto_pad": auto_pad}
        if "SAME" in (auto_pad or ""):  # ONNX Runtime would crop where a stride is longer than the kernel
            options["strides"] = [self._int(1, size) for size in kernel]
        if not auto_pad:  # ONNX Runtime leaves the dilation out of the padding that it derives
            options |= {"dilations": self._maybe(self._int(1, 2, rank))}
            options |= {"pads": self._maybe([self._int(0, size - 1) for size in kernel * 2])}
        return self._int(5, 8, rank), kernel, options

    def convolution(self):
        (image, kernel, options), (group, inputs, outputs) = self._window(), self._int(1, 2, 3)
        x, bias = self._data([self._pick(1, 2), group * inputs, *image]), self._maybe(self._data([group * outputs]))
        options |= {"group": group, "kernel_shape": self._maybe(kernel)}
        if self._pick(0, 1):
            return "Conv", [x, self._data([group * outputs, inputs, *kernel]), bias], options
        strides = options["strides"] or [1] * len(image)
        options["output_padding"] = self._maybe([self._int(0, stride - 1) for stride in strides])
        if not options.get("pads"):
            options["output_shape"] = self._maybe([n * s + self._int(-1, 1) for n, s in zip(image, strides)])
        return "ConvTranspose", [x, self._data([group * inputs, outputs, *kernel]), bias], options

    def pooling(self):
        image, kernel, options = self._window()
        kind = self._pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool")
        options |= {"kernel_shape": kernel, "ceil_mode": None if options["auto_pad"] else self._maybe(1)}
        options |= {"count_include_pad": self._maybe(1)} if kind == "AveragePool" else {}
        x = self._data([1, 2, *image], self._pick("f4", "i1", "u1") if kind == "MaxPool" else "f4")
        return kind, [x], {} if "Global" in kind else options

    def resize(self):
        x, modes = self._data([1, 2, *self._int(1, 10, 2)]), ["half_pixel", "pytorch_half_pixel", "asymmetric"]
        options = {
            "mode": self._pick(None, "linear"),
            "coordinate_transformation_mode": self._pick(None, *modes, "align_corners", "half_pixel_symmetric"),
            "nearest_mode": self._pick(None, "round_prefer_ceil", "floor", "ceil"),
        }
        if self._pick(0, 1):
            return "Resize", [x, None, None, _ints([1, 2, *self._int(1, 12, 2)])], options
        # ONNX Runtime ignores the scales if the dims stay as they are.
        scales = [1, 1, self._pick(0.5, 0.6, 0.7, 2, 3), self._pick(0.6, 1, 1.1, 1.5, 4 / 3)]
        return "Resize", [x, None, np.float32(scales)], options

    def __repr__(self):
        arrays = {name: x.tolist() if x.size < 9 else x.shape for name, x in self.arrays.items()}
        types = [x.dtype.name for x in self.arrays.values()]
        return f"{self.kind}-{self.opset} {self.attributes} {arrays} {types}, run-time: {list(self.inputs)}"


FAMILIES = [name for name in vars(Case) if not name.startswith(("_", "declare"))]


def _ints(values):
    return None if values is None else np.array(values, np.int64)


def port(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def agrees(case, engine):
    """Asserts that the results are ONNX Runtime's. Returns False if that has none."""
    if (expected := case._expected()) is None:
        return False
    _assert_same(load(case.proto, engine).run(case.inputs), expected, case)
    return True


def agreements_at_other_sizes(case, engine):
    """Makes each dim of the run-time inputs dynamic, and compares one loaded model at several sizes. Counts those."""
    if case._expected() is None or not case.inputs:
        return 0
    for value in [*case.proto.graph.input, *case.proto.graph.output]:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    dynamic, model, first = case.proto.SerializeToString(), load(case.proto, engine), case.inputs
    count = 0
    for change in 0, 1, 3, -1:
        case.proto.ParseFromString(dynamic)
        case.inputs = {name: _resized(x, change, case.family) if name == "x0" else x for name, x in first.items()}
        if case.family in ("binary", "choice", "power", "product"):
            case.inputs = {name: _resized(x, change, case.family) for name, x in first.items()}
        if (expected := case._expected()) is not None:
            _assert_same(model.run(case.inputs), expected, f"{case} at {[x.shape for x in case.inputs.values()]}")
            count += 1
    return count


def _resized(x, change, family):
    """An image keeps its channels, and does not shrink below its window. Elsewhere, dims of 1 still broadcast."""
    if family in ("convolution", "pooling", "resize"):
        return np.resize(x, [size + abs(change) * (axis != 1) for axis, size in enumerate(x.shape)])
    return np.resize(x, [size + change if size > 1 else size for size in x.shape])


def _assert_same(results, expected, case):
    for got, want in zip(results.values(), expected, strict=True):
        tolerance = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-6}.get(want.dtype.name, 0)
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=str(case), strict=True)
