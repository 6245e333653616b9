"""Runs each stage of each step as two launches: a GEMM into scratch, and a map over its results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.contraction import M, N
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.device import Device
from primlib.cl.ops.rnn.backward import BackwardRecurrence
from primlib.cl.ops.rnn.forward import ForwardRecurrence
from primlib.cl.ops.rnn.launches import (
    MAX_LAUNCHES,
    Multiply,
    assemble,
    keyed,
    map_launch,
    on_gemm_core,
    on_generic_kernel,
    with_arguments,
)
from primlib.cl.ops.rnn.recurrence import GATE, ROW, SUMS, ChannelMap, MatrixProduct, Recurrence, Stage
from primlib.cl.ops.rnn.statements import CHANNEL, Statement, Statements
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, resolve_layouts
from primlib.primitives.rnn import RnnBackward, RnnForward


@implementation("cl:rnn:gemm")
def rnn_gemm(op: RnnForward | RnnBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_elements(op)
    if device.family == "cpu":
        require_vectors(device)
    width = device.lanes if device.family == "cpu" else 0
    yield replace(_plan(op, attr, device, on_gemm_core, width), label="steps")


@implementation("cl:rnn:ref", is_generic=True)
def rnn_ref(op: RnnForward | RnnBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    yield _plan(op, attr, device, on_generic_kernel, width=0)


def _plan(op: RnnForward | RnnBackward, attr: Attr, device: Device, multiply: Multiply, width: int) -> Plan:
    descs = resolve_layouts(op, attr)
    recurrence = ForwardRecurrence(op, descs) if isinstance(op, RnnForward) else BackwardRecurrence(op, descs)
    one_step: list[Launch] = []
    for number, stage in enumerate(recurrence.stages):
        body = stage.body
        if stage.products:
            gemm, body = _through_scratch(recurrence, stage, f"products{number}")
            one_step += map(keyed, multiply(gemm, device))
        one_step.append(keyed(map_launch([ChannelMap({"row": recurrence.batch}, stage.channels, body)], device, width)))
    sizes = op.sizes
    count = sizes.layers * sizes.directions * sizes.steps * len(one_step)
    require(count <= MAX_LAUNCHES, f"the steps take {count} launches; needs at most {MAX_LAUNCHES}")

    def steps(arguments: Mapping[str, int]) -> Iterator[Launch]:
        for step in recurrence.in_order(sizes.steps):
            yield from (with_arguments(launch, {**arguments, "time_step": step}) for launch in one_step)

    return assemble(recurrence, steps, multiply, device, width)


def _through_scratch(recurrence: Recurrence, stage: Stage, name: str) -> tuple[MatrixProduct, Statements]:
    """The stage's product into a buffer of this name, and its body with the loads from there."""
    [(a, weights, terms)] = stage.products
    results = recurrence.buffer(name, recurrence.batch, stage.gates, stage.channels)
    output = results.tensor, (results.at(M, GATE, N).offset,)
    gemm = MatrixProduct(stage.gates, recurrence.batch, stage.channels, terms, a.substitute(row=M), weights, *output)
    loads = [Statement("load", SUMS[gate].text, results.at(ROW, gate, CHANNEL)) for gate in range(stage.gates)]
    return gemm, Statements([*loads, *stage.body.listed])
