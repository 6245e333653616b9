"""The forward pass as a `Recurrence`.

The buffer `states` holds every layer's output at every step. The input of the first layer comes first among the layers,
and the initial state comes first among the steps. So a step reads one place below itself, and one place before itself.
"""

from __future__ import annotations

from primlib import expr as e
from primlib.cl.cores.contraction import K, N
from primlib.cl.index import Index
from primlib.cl.ops.rnn.recurrence import (
    DIRECTION,
    GATE,
    LAYER,
    ROW,
    STEP,
    SUMS,
    ChannelMap,
    Extent,
    Product,
    Recurrence,
    Stage,
    copy,
)
from primlib.cl.ops.rnn.statements import CHANNEL, Address, Statements
from primlib.dtypes import DTYPES
from primlib.expr import Expr
from primlib.formulas import ELTWISE
from primlib.op import Descs
from primlib.primitives.rnn import RnnForward


def logistic(x: Expr) -> Expr:
    return e.lift(ELTWISE["logistic"].forward(x, 0, 0))


class ForwardRecurrence(Recurrence):
    """With `hoists`, the inputs of all steps are multiplied in one GEMM. Without, each stage multiplies its own."""

    op: RnnForward

    def __init__(self, op: RnnForward, descs: Descs, hoists: bool = True) -> None:
        super().__init__(op, descs)
        layers, directions, _, _, inputs, states, hidden, outputs = self.sizes
        self.hoists = hoists or op.is_linear_before_reset  # which needs the candidate's two products apart
        widest = max(inputs, states, outputs)
        self.states = self.buffer("states", directions, layers + 1, self.length + 1, self.batch, widest)
        self.input = self.states.at(DIRECTION, LAYER, STEP + 1, ROW, CHANNEL)
        self.previous = self.states.at(DIRECTION, LAYER + 1, STEP, ROW, CHANNEL)
        self.next = self.previous.substitute(time_step=STEP + 1)
        if op.lengths:
            self.live = self.buffer("live", directions, self.length, self.batch)
        if self.hoists:
            self.gates = self.buffer("gates", self.length, self.batch, op.gates * hidden)
            a, weights, _ = self._product(self.input, "weights_layer", inputs)
            self.before_steps.append(self.over_rows(op.gates, hidden, inputs, a, weights, self._hoisted(GATE)))

        self._copy_inputs()
        if op.algorithm == "rnn":
            self._vanilla()
        elif op.algorithm == "lstm":
            self._lstm()
        elif op.is_linear_before_reset:
            self._linear_before_reset()
        else:
            self._gru()
        self._copy_outputs()

    # The cells

    def _vanilla(self) -> None:
        op, body = self.op, Statements()
        total = self._gate(body, 0, SUMS[0])
        state = e.tanh(total) if op.activation == "tanh" else e.lift(ELTWISE[op.activation].forward(total, op.alpha, 0))
        state = body.let("state", state)
        self._save(body, 0, state)
        self._finish(body, state)
        self._add_stage(body, self.previous, gates=1)

    def _lstm(self) -> None:
        op, sizes, body = self.op, self.sizes, Statements()
        cells = self.buffer("cells", sizes.layers, sizes.directions, self.batch, sizes.hidden)
        in_cells = cells.at(LAYER, DIRECTION, ROW, CHANNEL)
        initial = self.in_state("src_iter_c") if op.src_iter_c else None
        self.first_maps.append(copy(self.over_states, sizes.hidden, initial, in_cells))
        self.last_maps.append(copy(self.over_states, sizes.hidden, in_cells, self.in_state("dst_iter_c")))

        def gate_with_peephole(gate: int, peephole: int, cell: Expr) -> Expr:
            total = self._gate(body, gate, SUMS[gate])
            if op.weights_peephole:
                total += body.load(self.in_layer("weights_peephole", peephole, CHANNEL)) * cell
            return logistic(total)

        old_cell = body.load(in_cells)
        input_gate = body.let("input_gate", gate_with_peephole(0, 0, old_cell))
        forget_gate = body.let("forget_gate", gate_with_peephole(1, 1, old_cell))
        candidate = body.let("candidate", e.tanh(self._gate(body, 2, SUMS[2])))
        cell = body.let("cell", forget_gate * old_cell + input_gate * candidate)
        output_gate = body.let("output_gate", gate_with_peephole(3, 2, cell))
        body.store(in_cells, e.where(self._is_live(body), cell, old_cell) if op.lengths else cell)
        self._save(body, 0, input_gate, forget_gate, candidate, output_gate, old_cell)
        self._add_stage(body, self.previous, gates=4)
        if op.weights_projection:
            self._project(body, output_gate * e.tanh(cell))
        else:
            self._finish(body, output_gate * e.tanh(cell))

    def _project(self, body: Statements, hidden_state: Expr) -> None:
        """End `body` with the hidden state, and add the stage that projects it."""
        unprojected = self.buffer("unprojected", self.batch, self.sizes.hidden).at(ROW, CHANNEL)
        body.store(unprojected, self._as_state(hidden_state))
        body = Statements()
        state = SUMS[0]
        if self.op.weights_projection_scales:
            state /= body.load(self.at("weights_projection_scales", CHANNEL))
        self._finish(body, state)
        product = Product(
            unprojected.substitute(channel=K), self.in_layer("weights_projection", K, N), self.sizes.hidden
        )
        self.stages.append(Stage(self.sizes.outputs, body, (product,), gates=1))

    def _gru(self) -> None:
        updates = self.buffer("updates", self.batch, self.sizes.hidden).at(ROW, CHANNEL)
        reset_states = self.buffer("reset_states", self.batch, self.sizes.hidden).at(ROW, CHANNEL)
        body = Statements()
        update, reset = self._update_and_reset(body)
        body.store(updates, update)
        body.store(reset_states, self._as_state(reset * body.load(self.previous)))
        self._add_stage(body, self.previous, gates=2)

        body = Statements()
        self._blend(body, body.load(updates), self._gate(body, 2, SUMS[0]))
        self._add_stage(body, reset_states, gates=1, first_gate=2)

    def _linear_before_reset(self) -> None:
        body = Statements()
        update, reset = self._update_and_reset(body)
        recurrent = body.let("recurrent", self._unscaled(body, 2, SUMS[2]) + self._bias(body, 3))
        self._save(body, 3, recurrent)
        self._blend(body, update, self._gate(body, 2, e.lift(0)) + reset * recurrent)
        self._add_stage(body, self.previous, gates=3)

    def _update_and_reset(self, body: Statements) -> tuple[Expr, Expr]:
        update = body.let("update", logistic(self._gate(body, 0, SUMS[0])))
        reset = body.let("reset", logistic(self._gate(body, 1, SUMS[1])))
        self._save(body, 0, update, reset)
        return update, reset

    def _blend(self, body: Statements, update: Expr, candidate_sum: Expr) -> None:
        """A GRU's next state, which lies between the previous one and the candidate."""
        candidate = body.let("candidate", e.tanh(candidate_sum))
        self._save(body, 2, candidate)
        if self.op.attention:
            update *= 1 - body.load(self.in_sequence("attention", 0, channel=0))
        self._finish(body, update * body.load(self.previous) + (1 - update) * candidate)

    # What the cells share

    def _add_stage(self, body: Statements, state: Address, gates: int, first_gate: int = 0) -> None:
        products = [self._product(state, "weights_iter", self.sizes.states, first_gate)]
        if not self.hoists:
            products.append(self._product(self.input, "weights_layer", self.sizes.inputs, first_gate))
        self.stages.append(Stage(self.sizes.hidden, body, tuple(products), gates))

    def _product(self, a: Address, weights: str, terms: int, first_gate: int = 0) -> Product:
        return Product(a.substitute(channel=K), self.in_layer(weights, K, GATE + first_gate, N), terms)

    def _hoisted(self, gate: Extent) -> Address:
        return self.gates.at(STEP, ROW, gate * self.sizes.hidden + CHANNEL)

    def _gate(self, body: Statements, gate: int, stage_sum: Expr) -> Expr:
        """A gate ahead of its activation."""
        total = stage_sum + body.load(self._hoisted(gate)) if self.hoists else stage_sum
        return self._unscaled(body, gate, total) + self._bias(body, gate)

    def _unscaled(self, body: Statements, gate: int, total: Expr) -> Expr:
        return total / body.load(self.at("weights_scales", gate, CHANNEL)) if self.op.weights_scales else total

    def _bias(self, body: Statements, gate: int) -> Expr:
        return body.load(self.in_layer("bias", gate, CHANNEL) if self.op.bias else None)

    def _save(self, body: Statements, first_field: int, *values: Expr) -> None:
        if self.op.training:
            for number, value in enumerate(values, first_field):
                body.store(self.saved(number), value)

    def _is_live(self, body: Statements, direction: Extent = DIRECTION, step: Index = STEP) -> Expr:
        """Whether the step lies within its row's length."""
        return body.load(self.live.at(direction, step, ROW))

    def _finish(self, body: Statements, state: Expr) -> None:
        state = self._as_state(state)
        if self.op.lengths:
            state = e.where(self._is_live(body), state, body.load(self.previous))
        body.store(self.next, state)

    def _as_state(self, x: Expr) -> Expr:
        """The nearest value that a state can have."""
        op = self.op
        if not op.is_quantized:
            return x
        dtype = DTYPES[op.src_layer.dtype]
        level = e.clamp(e.rint(x * op.data_scale + op.data_shift), dtype.lowest, dtype.highest)
        return (level - op.data_shift) / op.data_scale

    # The copies

    def _copy_inputs(self) -> None:
        op, sizes = self.op, self.sizes
        body = Statements()
        for direction in range(sizes.directions):
            value = self._read(body, self.in_sequence("src_layer", direction))
            body.store(self.input.substitute(layer=Index(), direction=Index(direction)), value)
        self.first_maps.append(ChannelMap(self.over_sequence, sizes.inputs, body))

        body = Statements()
        value = self._read(body, self.in_state("src_iter")) if op.src_iter else e.lift(0)
        body.store(self.previous.substitute(time_step=Index()), value)
        self.first_maps.append(ChannelMap(self.over_states, sizes.states, body))

        if op.lengths:
            body = Statements()
            length = body.load(self.at("lengths", ROW, varying=(0,)))
            for direction in range(sizes.directions):
                body.store(self.live.at(direction, STEP, ROW), body.number("time", self.time(direction)) < length)
            self.first_maps.append(ChannelMap(self.over_sequence, 1, body))

    def _copy_outputs(self) -> None:
        op, sizes = self.op, self.sizes
        body = Statements()
        results = [self._output_of(body, direction) for direction in range(sizes.directions)]
        if op.direction == "sum":
            results = [results[0] + results[1]]
        for part, result in enumerate(results):
            place = self.at("dst_layer", STEP, ROW, part * sizes.outputs + CHANNEL, varying=(0, 1))
            self._write(body, place, result)
        self.last_maps.append(ChannelMap(self.over_sequence, sizes.outputs, body))

        body = Statements()
        self._write(body, self.in_state("dst_iter"), body.load(self.previous.substitute(time_step=self.length)))
        self.last_maps.append(ChannelMap(self.over_states, sizes.outputs, body))

        if op.training:
            loops = self.over_layers | self.over_sequence
            self.last_maps.append(copy(loops, sizes.inputs, self.input, self.in_workspace(CHANNEL)))
            self.last_maps.append(copy(loops, sizes.states, self.previous, self.in_workspace(sizes.inputs + CHANNEL)))

    def _output_of(self, body: Statements, direction: int) -> Expr:
        """The last layer's output at the position STEP of the sequence."""
        step = self.time(direction)  # reversing is its own inverse
        state = body.load(self.states.at(direction, self.sizes.layers, step + 1, ROW, CHANNEL))
        return e.where(self._is_live(body, direction, step), state, 0) if self.op.lengths else state

    def _read(self, body: Statements, place: Address) -> Expr:
        value = body.load(place)
        if DTYPES[place.tensor.desc.dtype].is_float:
            return self._as_state(value)
        return (value - self.op.data_shift) / self.op.data_scale

    def _write(self, body: Statements, place: Address, value: Expr) -> None:
        is_float = DTYPES[place.tensor.desc.dtype].is_float
        body.store(place, value if is_float else value * self.op.data_scale + self.op.data_shift)
