"""The backward pass as a `Recurrence`.

A step adds the gradient that the layer above sends down to the one that the next step *carries* back. From that it
finds the gradients of its gates, and what it carries on. After the steps, GEMMs over the whole sequence turn the gates'
gradients into those of the layer's input and of its weights. Each row keeps running `totals` for the bias and the
peepholes, and the last map adds those of all rows.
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
from primlib.cl.ops.rnn.statements import CHANNEL, TERM, Address, Statements
from primlib.expr import Expr
from primlib.formulas import ELTWISE
from primlib.op import Descs
from primlib.primitives.rnn import RnnBackward

PEEPHOLES = 3


class BackwardRecurrence(Recurrence):
    op: RnnBackward

    def __init__(self, op: RnnBackward, descs: Descs) -> None:
        super().__init__(op, descs, is_backward=True)
        layers, directions, _, _, inputs, states, hidden, outputs = self.sizes
        self.flows = self.buffer("flows", directions, layers + 1, self.length, self.batch, max(inputs, outputs))
        self.from_above = self.flows.at(DIRECTION, LAYER + 1, STEP, ROW, CHANNEL)
        self.previous = self.in_workspace(inputs + CHANNEL)
        # Linear-before-reset has other gradients for the recurrent products than for those of the input.
        fields = 2 * op.gates if op.is_linear_before_reset else op.gates
        self.diff_gates = self.buffer("diff_gates", self.length, self.batch, fields * hidden)
        self.totals = self.buffer("totals", layers, directions, self.batch, op.bias_gates + PEEPHOLES, hidden)
        self.carried = self._carry("iter", outputs, states)
        self._copy_sequences()
        self._add_up("diff_bias", range(op.bias_gates))

        if op.algorithm == "rnn":
            self._vanilla()
        elif op.algorithm == "lstm":
            self._lstm()
        elif op.is_linear_before_reset:
            self._linear_before_reset()
        else:
            self._gru()

        a, weights, terms = self._back_through("weights_layer", range(op.gates))
        to_below = self.flows.at(DIRECTION, LAYER, STEP, ROW, CHANNEL)
        self.after_steps.append(self.over_rows(1, inputs, terms, a, weights, to_below))
        self._weights_gradient("diff_weights_layer", self.in_workspace(CHANNEL), range(op.gates))

    # The cells

    def _vanilla(self) -> None:
        body = Statements()
        slope = ELTWISE[self.op.activation].slope_from_dst
        assert slope is not None
        self._set_gate(body, 0, self._incoming(body) * slope(body.load(self.saved(0)), self.op.alpha, 0))
        self.stages.append(Stage(self.sizes.hidden, body))
        self._carry_back(range(1))
        self._weights_gradient("diff_weights_iter", self.previous, range(1))

    def _lstm(self) -> None:
        op, hidden, body = self.op, self.sizes.hidden, Statements()
        carried_cell = self._carry("iter_c", hidden, hidden)
        input_gate, forget_gate, candidate, output_gate, old_cell = (body.load(self.saved(i)) for i in range(5))
        cell = body.let("cell", forget_gate * old_cell + input_gate * candidate)
        squashed = body.let("squashed", e.tanh(cell))
        if op.weights_projection:
            d_hidden = self._unproject(body, output_gate * squashed)
        else:
            d_hidden = self._incoming(body)
            self.stages.append(Stage(hidden, body))

        def through_peephole(number: int, d_gate: Expr, seen: Expr) -> Expr:
            if not op.weights_peephole:
                return e.lift(0)
            self._add_to_total(body, op.bias_gates + number, d_gate * seen)
            return d_gate * body.load(self.in_layer("weights_peephole", number, CHANNEL))

        d_output = self._set_gate(body, 3, d_hidden * squashed * _logistic_slope(output_gate))
        d_cell = body.load(carried_cell) + d_hidden * output_gate * _tanh_slope(squashed)
        d_cell = body.let("d_cell", d_cell + through_peephole(2, d_output, cell))
        d_input = self._set_gate(body, 0, d_cell * candidate * _logistic_slope(input_gate))
        d_forget = self._set_gate(body, 1, d_cell * old_cell * _logistic_slope(forget_gate))
        self._set_gate(body, 2, d_cell * input_gate * _tanh_slope(candidate))
        through_peepholes = through_peephole(0, d_input, old_cell) + through_peephole(1, d_forget, old_cell)
        body.store(carried_cell, d_cell * forget_gate + through_peepholes)
        self._carry_back(range(4))
        self._weights_gradient("diff_weights_iter", self.previous, range(4))
        if op.weights_peephole:
            self._add_up("diff_weights_peephole", range(op.bias_gates, op.bias_gates + PEEPHOLES))

    def _unproject(self, body: Statements, hidden_state: Expr) -> Expr:
        """Add the stages that take the incoming gradient back through the projection, and into `body`."""
        hidden, outputs = self.sizes.hidden, self.sizes.outputs
        d_projected = self._for_each_step("d_projected", outputs)
        unprojected = self._for_each_step("unprojected", hidden)
        first = Statements()
        first.store(d_projected, self._incoming(first))
        body.store(unprojected, hidden_state)
        product = Product(d_projected.substitute(channel=K), self.in_layer("weights_projection", N, K), outputs)
        self.stages += [Stage(outputs, first), Stage(hidden, body, (product,), gates=1)]
        gradient = self.summed_over_rows(1, hidden, outputs, unprojected, d_projected, "diff_weights_projection")
        self.after_steps.append(gradient)
        return SUMS[0]

    def _gru(self) -> None:
        hidden, body = self.sizes.hidden, Statements()
        self._unblend(body)
        self.stages.append(Stage(hidden, body))

        body = Statements()
        reset_states = self._for_each_step("reset_states", hidden)
        reset, previous = body.load(self.saved(1)), body.load(self.previous)
        body.store(reset_states, reset * previous)
        body.store(self.carried, body.load(self.carried) + SUMS[0] * reset)
        self._set_gate(body, 1, SUMS[0] * previous * _logistic_slope(reset))
        self.stages.append(Stage(hidden, body, (self._back_through("weights_iter", range(2, 3)),), gates=1))
        self._carry_back(range(2), adds=True)
        self._weights_gradient("diff_weights_iter", self.previous, range(2))
        self._weights_gradient("diff_weights_iter", reset_states, range(2, 3))

    def _linear_before_reset(self) -> None:
        body = Statements()
        d_update, d_candidate = self._unblend(body)
        reset = body.load(self.saved(1))
        d_reset = self._set_gate(body, 1, d_candidate * body.load(self.saved(3)) * _logistic_slope(reset))
        self._add_to_total(body, 3, d_candidate * reset)
        for field, gradient in enumerate([d_update, d_reset, d_candidate * reset], 3):
            body.store(self._field(field), gradient)
        self.stages.append(Stage(self.sizes.hidden, body))
        self._carry_back(range(3), first_field=3, adds=True)
        self._weights_gradient("diff_weights_iter", self.previous, range(3), first_field=3)

    def _unblend(self, body: Statements) -> tuple[Expr, Expr]:
        """The gradients of a GRU's update gate and candidate. What passes the cell by is carried on."""
        d_state = self._incoming(body)
        update, candidate = body.load(self.saved(0)), body.load(self.saved(2))
        d_kept = body.let("d_kept", d_state * (body.load(self.previous) - candidate))
        share = e.lift(1)
        if self.op.attention:
            share -= body.load(self.in_sequence("attention", 0, channel=0))
            terms = self._for_each_step("attention_terms", self.sizes.hidden)
            body.store(terms, -d_kept * update)
            last = Statements()
            total = last.total(terms.substitute(channel=TERM), self.sizes.hidden)
            last.store(self.in_sequence("diff_attention", 0, channel=0), total)
            self.last_maps.append(ChannelMap(self.over_sequence, 1, last))
        body.store(self.carried, d_state * (share * update))
        d_update = self._set_gate(body, 0, d_kept * share * _logistic_slope(update))
        return d_update, self._set_gate(body, 2, d_state * (1 - share * update) * _tanh_slope(candidate))

    # What the cells share

    def _incoming(self, body: Statements) -> Expr:
        return body.let("d_state", body.load(self.from_above) + body.load(self.carried))

    def _field(self, field: Extent, channel: Index = CHANNEL) -> Address:
        return self.diff_gates.at(STEP, ROW, field * self.sizes.hidden + channel)

    def _for_each_step(self, name: str, channels: int) -> Address:
        return self.buffer(name, self.length, self.batch, channels).at(STEP, ROW, CHANNEL)

    def _set_gate(self, body: Statements, gate: int, gradient: Expr) -> Expr:
        gradient = body.let("d_gate", gradient)
        body.store(self._field(gate), gradient)
        self._add_to_total(body, gate, gradient)
        return gradient

    def _add_to_total(self, body: Statements, number: int, term: Expr) -> None:
        total = self.totals.at(LAYER, DIRECTION, ROW, number, CHANNEL)
        body.store(total, body.load(total) + term)

    def _back_through(self, weights: str, gates: range, first_field: int = 0) -> Product:
        """The product of these gates' gradients by the transposed weights."""
        hidden = self.sizes.hidden
        transposed = self.in_layer(weights, N, gates.start + K // hidden, K % hidden)
        return Product(self._field(first_field + gates.start, K), transposed, len(gates) * hidden)

    def _carry_back(self, gates: range, first_field: int = 0, adds: bool = False) -> None:
        """Add the stage that takes these gates' gradients to the previous state."""
        body = Statements()
        body.store(self.carried, body.load(self.carried) + SUMS[0] if adds else SUMS[0])
        product = self._back_through("weights_iter", gates, first_field)
        self.stages.append(Stage(self.sizes.states, body, (product,), gates=1))

    def _weights_gradient(self, name: str, factor: Address, gates: range, first_field: int = 0) -> None:
        gate = gates.start + GATE
        m, n = self.descs[name].dims[2], self.sizes.hidden
        gradients = self._field(first_field + gate)
        self.after_steps.append(self.summed_over_rows(len(gates), m, n, factor, gradients, name, gate))

    # The copies

    def _carry(self, suffix: str, channels_in: int, channels_out: int) -> Address:
        """A gradient that starts as diff_dst_<suffix>, goes back through the steps, and ends as diff_src_<suffix>."""
        sizes = self.sizes
        widest = max(channels_in, channels_out)
        buffer = self.buffer(f"carried_{suffix}", sizes.layers, sizes.directions, self.batch, widest)
        carried = buffer.at(LAYER, DIRECTION, ROW, CHANNEL)
        first = self.in_state(f"diff_dst_{suffix}") if f"diff_dst_{suffix}" in self.descs else None
        self.first_maps.append(copy(self.over_states, channels_in, first, carried))
        self.last_maps.append(copy(self.over_states, channels_out, carried, self.in_state(f"diff_src_{suffix}")))
        return carried

    def _add_up(self, name: str, numbers: range) -> None:
        """Clear these totals at the start, and make their sums over the rows the gradient `name` at the end."""
        first, last = Statements(), Statements()
        for number in numbers:
            first.store(self.totals.at(LAYER, DIRECTION, ROW, number, CHANNEL), 0)
            total = last.total(self.totals.at(LAYER, DIRECTION, TERM, number, CHANNEL), self.batch)
            last.store(self.in_layer(name, number - numbers.start, CHANNEL), total)
        self.first_maps.append(ChannelMap(self.over_states, self.sizes.hidden, first))
        self.last_maps.append(ChannelMap(self.over_layers, self.sizes.hidden, last))

    def _copy_sequences(self) -> None:
        sizes = self.sizes
        first, last = Statements(), Statements()
        arrived = []
        for direction in range(sizes.directions):
            start = direction * sizes.outputs if self.op.direction == "concat" else 0
            given = first.load(self.in_sequence("diff_dst_layer", direction, start + CHANNEL))
            first.store(self.flows.at(direction, sizes.layers, STEP, ROW, CHANNEL), given)
            arrived.append(last.load(self.flows.at(direction, 0, self.time(direction), ROW, CHANNEL)))
        last.store(self.at("diff_src_layer", STEP, ROW, CHANNEL, varying=(0, 1)), sum(arrived[1:], arrived[0]))
        self.first_maps.append(ChannelMap(self.over_sequence, sizes.outputs, first))
        self.last_maps.append(ChannelMap(self.over_sequence, sizes.inputs, last))


def _logistic_slope(y: Expr) -> Expr:
    return y * (1 - y)


def _tanh_slope(y: Expr) -> Expr:
    return (1 - y) * (1 + y)
