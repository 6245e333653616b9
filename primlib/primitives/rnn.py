"""Recurrent layers, with oneDNN's tensors and order of gates.

    tensor                          dims
    src_layer, dst_layer            (steps, batch, channels)
    src_iter, src_iter_c, dst_...   (layers, directions, batch, channels)
    weights_layer, weights_iter     (layers, directions, input channels, gates, hidden)
    bias                            (layers, directions, gates, hidden), with one more gate for linear-before-reset
    weights_peephole                (layers, directions, 3, hidden)
    weights_projection              (layers, directions, hidden, output channels)
    attention                       (steps, batch, 1)

An LSTM's gates are input, forget, candidate and output. A GRU's are update, reset and candidate.
"""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented, check_choice, check_float
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.parameters import check_flag

GATES = {"rnn": 1, "lstm": 4, "gru": 3, "lbr_gru": 3, "augru": 3, "lbr_augru": 3}  # of each algorithm
DIRECTIONS = ("left2right", "right2left", "concat", "sum")
ACTIVATIONS = ("tanh", "relu", "logistic")
_WEIGHTS = ("weights_layer", "weights_iter", "weights_peephole", "weights_projection")


class RnnSizes(NamedTuple):
    """The sizes of a problem. Only `steps` and `batch` may be symbolic."""

    layers: int
    directions: int
    steps: int
    batch: int
    inputs: int  # the channels of src_layer; oneDNN's SLC
    states: int  # the channels of src_iter; SIC
    hidden: int  # the channels of each gate; DHC
    outputs: int  # the channels of dst_iter, which are the hidden ones unless there is a projection; DIC


class Rnn(Op):
    """What both directions of propagation share."""

    weights_layer: MemoryDesc
    weights_iter: MemoryDesc
    weights_peephole: MemoryDesc | None
    weights_projection: MemoryDesc | None
    attention: MemoryDesc | None
    workspace: Any
    algorithm: str
    direction: str
    activation: str
    alpha: float

    family = "rnn"

    @property
    def sizes(self) -> RnnSizes:
        layers, directions, inputs, _, hidden = self.weights_layer.dims
        steps, batch, _ = self.descs[self._sequence].dims
        outputs = self.weights_projection.dims[3] if self.weights_projection else hidden
        return RnnSizes(layers, directions, steps, batch, inputs, self.weights_iter.dims[2], hidden, outputs)

    @property
    def gates(self) -> int:
        return GATES[self.algorithm]

    @property
    def is_linear_before_reset(self) -> bool:
        return self.algorithm.startswith("lbr_")

    @property
    def bias_gates(self) -> int:
        """Linear-before-reset has a fourth bias, for the candidate's recurrent product."""
        return self.gates + self.is_linear_before_reset

    @property
    def saved_fields(self) -> int:
        """How many runs of `hidden` values a step saves for the backward pass.

        A row of the workspace holds a step's input, its previous state, and then these fields. They are the activated
        gates, and then an LSTM's previous cell state, or the candidate's recurrent product for linear-before-reset.
        """
        return self.bias_gates + (self.algorithm == "lstm")

    @property
    def real_dtype(self) -> str:
        """The type of the states between the steps, and of the workspace."""
        return "f64" if any(desc.dtype == "f64" for desc in self.descs.values()) else "f32"

    def is_reversed(self, direction: int) -> bool:
        """Whether the direction of this number starts at the end of the sequence."""
        return direction == 1 or self.direction == "right2left"

    @property
    def _sequence(self) -> str:
        """The argument that gives the steps and the batch."""
        return "src_layer" if isinstance(self, RnnForward) else "diff_dst_layer"

    def _check_cell(self) -> Changes:
        """Check the parameters and the weights."""
        check_choice("algorithm", self.algorithm, GATES)
        check_choice("direction", self.direction, DIRECTIONS)
        check_choice("activation", self.activation, ACTIVATIONS)
        alpha = check_float("alpha", self.alpha)
        if self.activation != "tanh" and self.algorithm != "rnn":
            raise InvalidArgument(f"activation is {self.activation!r}; {self.algorithm} needs 'tanh'")
        if alpha < 0 or (alpha and self.activation != "relu"):
            raise InvalidArgument(f"alpha is {self.alpha}; it must be 0, or the positive slope of a relu")
        self._only_for(self.algorithm == "lstm", "an lstm", "weights_peephole", "weights_projection")
        self._only_for(self.algorithm.endswith("augru"), "an augru", "attention")
        self.check_rank(self._sequence, 3, 3)
        for name, rank in zip(_WEIGHTS, (5, 5, 4, 4)):
            if name in self.descs:
                self.check_rank(name, rank, rank)
                if not all(isinstance(size, int) and size for size in self.descs[name].dims):
                    raise InvalidArgument(f"{name} is {self.descs[name]}; its dims must be fixed and not empty")
        self._check_sizes()
        return {"alpha": alpha}

    def _check_sizes(self) -> None:
        layers, _, steps, batch, inputs, states, hidden, outputs = self.sizes
        stack = layers, 2 if self.direction in ("concat", "sum") else 1
        self._check_dims("weights_layer", *stack, inputs, self.gates, hidden)
        self._check_dims("weights_iter", *stack, states, self.gates, hidden)
        self._check_dims("weights_peephole", *stack, 3, hidden)
        self._check_dims("weights_projection", *stack, hidden, outputs)
        self._check_dims("attention", steps, batch, 1)
        if layers > 1 and inputs != outputs:
            raise InvalidArgument(f"weights_layer takes {inputs} channels; with {layers} layers it needs {outputs}")
        may_be_one_step = steps == 1 or not isinstance(steps, int)
        may_differ = may_be_one_step and self.algorithm in ("rnn", "lstm") and "lengths" not in self.descs
        if states != outputs and not may_differ:
            raise InvalidArgument(f"weights_iter takes {states} channels; it needs the {outputs} that a step gives")
        if self.algorithm.endswith("augru"):
            if self.attention is None:
                raise InvalidArgument(f"attention is None; {self.algorithm} needs it")
            if (layers, self.direction) != (1, "left2right"):
                given = f"direction is {self.direction!r} and weights_layer has {layers} layers"
                raise InvalidArgument(f"{given}; {self.algorithm} needs 'left2right' and 1")

    def _check_dims(self, name: str, *dims: int) -> None:
        if name in self.descs:
            self.infer(name, dims, self.descs[name].dtype)

    def _only_for(self, is_allowed: bool, owner: str, *names: str) -> None:
        for name in names:
            if name in self.descs and not is_allowed:
                raise InvalidArgument(f"{name} is {self.descs[name]}; only {owner} takes it")

    def _infer_workspace(self) -> None:
        sizes = self.sizes
        width = sizes.inputs + sizes.states + self.saved_fields * sizes.hidden
        needed = MemoryDesc((*sizes[:4], width), self.real_dtype)
        if self.workspace is None:
            self._set({"workspace": needed})
        self._check_dims("workspace", *needed.dims)
        if self.workspace.fixed() not in (needed, needed.with_layout("any")):
            raise InvalidArgument(f"workspace is {self.workspace}; it must be {needed}")

    @property
    def _dst_dims(self) -> tuple[int, int, int]:
        sizes = self.sizes
        return sizes.steps, sizes.batch, sizes.outputs * (2 if self.direction == "concat" else 1)

    def _state_dims(self, channels: int) -> tuple[int, int, int, int]:
        sizes = self.sizes
        return sizes.layers, sizes.directions, sizes.batch, channels


@dataclass(frozen=True)
class RnnForward(Rnn):
    """A stack of recurrent layers. Each direction is a stack of its own, and only their last outputs are joined.

    A bias or an initial state that is left out is zero. With `lengths`, a row keeps its state and gives zeros from
    that step on.

    If src_layer has 8-bit integers, so have the weights. Then a state or an input x stands as the integer
    x * data_scale + data_shift, and a weight w as w * weights_scales. Each new state is rounded to such an integer.
    """

    src_layer: MemoryDesc
    weights_layer: MemoryDesc
    weights_iter: MemoryDesc
    bias: MemoryDesc | None = None
    src_iter: MemoryDesc | None = None
    src_iter_c: MemoryDesc | None = None
    weights_peephole: MemoryDesc | None = None
    weights_projection: MemoryDesc | None = None
    attention: MemoryDesc | None = None
    lengths: MemoryDesc | None = None
    weights_scales: MemoryDesc | None = None  # (1, 1) or (gates, hidden)
    weights_projection_scales: MemoryDesc | None = None  # (1,) or (output channels,)
    dst_layer: MemoryDesc = INFERRED
    dst_iter: MemoryDesc = INFERRED
    dst_iter_c: MemoryDesc = INFERRED
    workspace: MemoryDesc = INFERRED
    _: KW_ONLY
    algorithm: str = "lstm"
    direction: str = "left2right"
    activation: str = "tanh"
    alpha: float = 0.0
    data_scale: float = 1.0
    data_shift: float = 0.0
    training: bool = False

    arguments = (
        *(Input(name) for name in ("src_layer", "weights_layer", "weights_iter")),
        *(Input(name, optional=True) for name in ("bias", "src_iter", "src_iter_c")),
        *(Input(name, optional=True) for name in ("weights_peephole", "weights_projection", "attention", "lengths")),
        *(Input(name, optional=True) for name in ("weights_scales", "weights_projection_scales")),
        Output("dst_layer", optional=True, like=("src_layer",)),
        *(Output(name, optional=True) for name in ("dst_iter", "dst_iter_c", "workspace")),
    )

    def validate(self) -> Changes:
        changes = {**self._check_cell(), "training": check_flag("training", self.training)}
        changes |= {name: check_float(name, getattr(self, name)) for name in ("data_scale", "data_shift")}
        sizes = self.sizes
        self._only_for(self.algorithm == "lstm", "an lstm", "src_iter_c", "dst_iter_c")
        self._only_for(self.training, "training", "workspace")
        self._check_dims("src_layer", sizes.steps, sizes.batch, sizes.inputs)
        self._check_dims("bias", sizes.layers, sizes.directions, self.bias_gates, sizes.hidden)
        self._check_dims("src_iter", *self._state_dims(sizes.states))
        self._check_dims("src_iter_c", *self._state_dims(sizes.hidden))
        self._check_dims("lengths", sizes.batch)
        self.check_dtype("lengths", "s32")
        if self.lengths and self.training:
            raise Unimplemented("lengths are given; training needs sequences of one length")

        dtype = self.src_layer.dtype
        self.infer("dst_layer", self._dst_dims, dtype)
        self.infer("dst_iter", self._state_dims(sizes.outputs), (self.src_iter or self.src_layer).dtype)
        if self.algorithm == "lstm":
            cell_dtype = "f32" if self.is_quantized else dtype
            self.infer(
                "dst_iter_c", self._state_dims(sizes.hidden), self.src_iter_c.dtype if self.src_iter_c else cell_dtype
            )
        if self.training:
            self._infer_workspace()
        if self.is_quantized:
            self._check_quantized()
        else:
            self._check_unquantized()
        return changes

    @property
    def is_quantized(self) -> bool:
        return self.src_layer.dtype in ("s8", "u8")

    def _check_unquantized(self) -> None:
        self.check_floats(*(self.descs.keys() - {"lengths"}))
        self._only_for(False, "a src_layer of s8 or u8", "weights_scales", "weights_projection_scales")
        for name, neutral in ("data_scale", 1), ("data_shift", 0):
            if getattr(self, name) != neutral:
                raise InvalidArgument(f"{name} is {getattr(self, name)}; a src_layer of floats needs {neutral}")

    def _check_quantized(self) -> None:
        dtype = self.src_layer.dtype
        if self.training:
            raise InvalidArgument(f"training is True; a src_layer of {dtype} is only for inference")
        if self.data_scale <= 0:
            raise InvalidArgument(f"data_scale is {self.data_scale}; it must be positive")
        for name, desc in self.descs.items():
            if name in ("weights_layer", "weights_iter", "weights_projection"):
                if desc.dtype != "s8":
                    raise InvalidArgument(f"{name} is {desc.dtype}; a src_layer of {dtype} needs s8")
            elif name in ("src_layer", "src_iter", "dst_layer", "dst_iter"):
                if desc.dtype != dtype and not DTYPES[desc.dtype].is_float:
                    raise InvalidArgument(f"{name} is {desc.dtype}; it needs floats, or the {dtype} of src_layer")
            elif name != "lengths":
                self.check_floats(name)
        self._only_for(bool(self.weights_projection), "a projection", "weights_projection_scales")
        each = {"weights_scales": (self.gates, self.sizes.hidden), "weights_projection_scales": (self.sizes.outputs,)}
        for name, dims in each.items():
            single = (1,) * len(dims)
            if name in self.descs and self.descs[name].dims not in (single, dims):
                raise InvalidArgument(f"{name} has dims {self.descs[name].dims}; it needs {single} or {dims}")

    def backward(self, kind: str) -> RnnBackward:
        """One op gives the gradients of the data and of the weights."""
        if not self.training:
            raise InvalidArgument("training is False; the backward pass needs the workspace of training=True")
        kept: dict[str, Any] = {name: getattr(self, name) for name in (*_WEIGHTS, "attention", "workspace")}
        gradients: dict[str, Any] = {
            f"diff_{name}": desc.dense() for name, desc in self.descs.items() if name != "workspace"
        }
        options = {name: getattr(self, name) for name in ("algorithm", "direction", "activation", "alpha")}
        return RnnBackward(**kept, **gradients, **options)


@dataclass(frozen=True)
class RnnBackward(Rnn):
    """The gradients of every input of `RnnForward`, from its workspace. A diff_dst that is left out is zero."""

    diff_dst_layer: MemoryDesc
    weights_layer: MemoryDesc
    weights_iter: MemoryDesc
    diff_dst_iter: MemoryDesc | None = None
    diff_dst_iter_c: MemoryDesc | None = None
    weights_peephole: MemoryDesc | None = None
    weights_projection: MemoryDesc | None = None
    attention: MemoryDesc | None = None
    workspace: MemoryDesc = INFERRED
    diff_src_layer: MemoryDesc = INFERRED
    diff_src_iter: MemoryDesc = INFERRED
    diff_src_iter_c: MemoryDesc = INFERRED
    diff_weights_layer: MemoryDesc = INFERRED
    diff_weights_iter: MemoryDesc = INFERRED
    diff_bias: MemoryDesc = INFERRED
    diff_weights_peephole: MemoryDesc = INFERRED
    diff_weights_projection: MemoryDesc = INFERRED
    diff_attention: MemoryDesc = INFERRED
    _: KW_ONLY
    algorithm: str = "lstm"
    direction: str = "left2right"
    activation: str = "tanh"
    alpha: float = 0.0

    arguments = (
        *(Input(name) for name in ("diff_dst_layer", "weights_layer", "weights_iter")),
        *(Input(name, optional=True) for name in ("diff_dst_iter", "diff_dst_iter_c")),
        *(Input(name, optional=True) for name in ("weights_peephole", "weights_projection", "attention", "workspace")),
        Output("diff_src_layer", optional=True, like=("diff_dst_layer",)),
        *(Output(f"diff_{name}", optional=True) for name in ("src_iter", "src_iter_c", *_WEIGHTS, "bias", "attention")),
    )

    def validate(self) -> Changes:
        changes = self._check_cell()
        self.check_floats()
        sizes = self.sizes
        dtype = self.diff_dst_layer.dtype
        self._only_for(self.algorithm == "lstm", "an lstm", "diff_dst_iter_c", "diff_src_iter_c")
        self._check_dims("diff_dst_layer", *self._dst_dims)
        self._check_dims("diff_dst_iter", *self._state_dims(sizes.outputs))
        self._check_dims("diff_dst_iter_c", *self._state_dims(sizes.hidden))
        self._infer_workspace()
        self.infer("diff_src_layer", (sizes.steps, sizes.batch, sizes.inputs), dtype)
        self.infer("diff_src_iter", self._state_dims(sizes.states), dtype)
        if self.algorithm == "lstm":
            self.infer("diff_src_iter_c", self._state_dims(sizes.hidden), dtype)
        self.infer("diff_bias", (sizes.layers, sizes.directions, self.bias_gates, sizes.hidden), dtype)
        for name in (*_WEIGHTS, "attention"):
            desc = self.descs.get(name)
            self._only_for(desc is not None, f"an op with {name}", f"diff_{name}")
            if desc is not None:
                self.infer(f"diff_{name}", desc.dims, desc.dtype)
        return changes
