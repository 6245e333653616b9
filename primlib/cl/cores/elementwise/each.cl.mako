## The loops of a map kernel, which every template of this core wraps around its own body:
##
##   <%sweep:each sweeps="${plan}" args="part, step">
##     ${sweep.finish(part, step)}
##   </%sweep:each>
<%!
  from primlib.cl.codegen import integers
  from primlib.cl.cores.elementwise.sweep import PIECE
%>
<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>

## Runs the caller's body for each vector and each leftover element of each sweep. The body takes a part and a step.
## Reads: count, or count_0, count_1... Defines: thread, and the variables in the step's coordinates for the body.
<%def name="each(sweeps)">
  % if sweeps[0].is_threaded:
  ${affinity.thread()}
  % endif
  % if len(sweeps) == 1:
  ${one_sweep(sweeps[0], caller.body)}
  % else:
    % for sweep in sweeps:
  // Part ${loop.index}.
  {
    const index_t count = count_${loop.index};
    ${one_sweep(sweep, caller.body)}
  }
    % endfor
  % endif
</%def>

## The loops of one sweep.
## Reads: count, thread.
<%def name="one_sweep(sweep, body)">
  ${io.header(sweep.summary)}
  % if sweep.is_threaded:
  ${share_of_pieces(sweep, body)}
  % elif sweep.has_rows:
  ${work_item_in_row(sweep, body)}
  % else:
  ${work_item(sweep, body)}
  % endif
</%def>

## Finds the counters of the loops around the run, for the row that has this `number`.
## Reads: the variables in `number`. Defines: row, counter0, counter1...
<%def name="locate_row(sweep, number)">
  const index_t row = ${number};
  % for name, value in sweep.row_counters.items():
  const index_t ${name} = ${value};
  % endfor
</%def>

## A work-item's one vector, or the elements after the last whole vector.
## Reads: count. Defines: item.
<%def name="work_item(sweep, body)">
  const index_t item = get_global_id(0);
  if (item < count / ${sweep.width}) {
    ${visit(sweep.part, sweep.vector, body)}
  % if sweep.has_tail:
  } else if (item == count / ${sweep.width}) {
    ${each_element(sweep, f"item * {sweep.width}", "count", body)}
  % endif
  }
</%def>

## A work-item's one vector of a row, or the elements after that row's last whole vector.
## Reads: count. Defines: number.
<%def name="work_item_in_row(sweep, body)">
  const index_t number = get_global_id(0);
  if (number < count) {
    ${locate_row(sweep, var("number") // sweep.items_per_row)}
    const index_t item = ${var("number") % sweep.items_per_row};
    if (item < ${sweep.vectors_per_row}) {
      ${visit(sweep.part, sweep.vector, body)}
    % if sweep.has_tail:
    } else {
      ${each_element(sweep, f"item * {sweep.width}", sweep.run, body)}
    % endif
    }
  }
</%def>

## A thread's loop over its share of the pieces.
## Reads: count, thread. Defines: pieces, end_piece.
<%def name="share_of_pieces(sweep, body)">
  % if sweep.is_flat:
  const ulong pieces = (count + ${PIECE - 1}) / ${PIECE};
  % else:
  const ulong pieces = count;
  % endif
  const index_t end_piece = (thread + 1) * pieces / get_num_groups(0);
  for (index_t piece = thread * pieces / get_num_groups(0); piece < end_piece; ++piece) {
    % if sweep.takes_whole_rows:
    ${whole_row(sweep, body)}
    % else:
    ${locate_piece(sweep)}
    ${stretch(sweep, body)}
    % endif
  }
</%def>

## A piece that is one row: whole vectors, and then the tail.
## Reads: piece. Defines: row, counter0, counter1...
<%def name="whole_row(sweep, body)">
  ${locate_row(sweep, "piece")}
  % if sweep.vectors_per_row:
  ${whole_vectors(sweep, 0, sweep.vectors_per_row, body)}
  % endif
  % if sweep.has_tail:
  #pragma clang loop vectorize(disable)
  ${each_element(sweep, sweep.vectors_per_row * sweep.width, sweep.run, body)}
  % endif
</%def>

## Finds a piece's row, and its positions from `first` up to `end`.
## Reads: piece, count. Defines: skipped, first, end, row, counter0, counter1...
<%def name="locate_piece(sweep)">
  % if sweep.is_flat:
  const index_t first = piece * ${PIECE};
  const index_t end = min(first + ${PIECE}, count);
  % elif sweep.pieces_per_row == 1:
  ${locate_row(sweep, "piece")}
  const index_t first = ${sweep.row_start};
  const index_t end = first + ${sweep.run};
  % else:
  ${locate_row(sweep, var("piece") // sweep.pieces_per_row)}
  const index_t skipped = ${var("piece") % sweep.pieces_per_row * PIECE};
  const index_t first = ${sweep.row_start + var("skipped")};
  const index_t end = first + min(${sweep.run} - skipped, (index_t)${PIECE});
  % endif
</%def>

## The positions from `first` up to `end`: the head, whole vectors, and then the tail.
## Reads: row and its counters, first, end. Defines: first_item, end_item.
<%def name="stretch(sweep, body)">
  const index_t first_item = (first + ${sweep.width - 1}) / ${sweep.width};
  const index_t end_item = end / ${sweep.width};
  % if sweep.has_head:
  #pragma clang loop vectorize(disable)
  ${each_element(sweep, "first", f"min(first_item * {sweep.width}, end)", body)}
  % endif
  ${whole_vectors(sweep, "first_item", "end_item", body)}
  % if sweep.has_tail:
  #pragma clang loop vectorize(disable)
  ${each_element(sweep, f"max(first_item, end_item) * {sweep.width}", "end", body)}
  % endif
</%def>

## The vectors from `first` up to `end`. Only the launch can tell whether a streaming kernel runs in place.
## Reads: row and its counters.
<%def name="whole_vectors(sweep, first, end, body)">
  % if not sweep.streams:
  ${each_vector(sweep, sweep.part, first, end, body)}
  % elif not sweep.reasons_not_to_stream:
  ${each_vector(sweep, sweep.streamed_part, first, end, body)}
  % else:
  if (${sweep.reasons_not_to_stream}) {
    ${each_vector(sweep, sweep.part, first, end, body)}
  } else {
    ${each_vector(sweep, sweep.streamed_part, first, end, body)}
  }
  % endif
</%def>

## A loop over the vectors from `first` up to `end`.
## Reads: row and its counters. Defines: item, for the body.
<%def name="each_vector(sweep, part, first, end, body)">
  <% later_line = sweep.line_to_prefetch(part) %>
  % if sweep.batch:
  index_t item = ${first};
  ${each_batch(sweep, part, end)}
  for (; item < ${end}; ++item) {
  % else:
  for (index_t item = ${first}; item < ${end}; ++item) {
  % endif
    % if later_line is not None:
    ${io.prefetch(part.output, later_line)}
    % endif
    ${visit(part, sweep.vector, body)}
  }
</%def>

## A loop over the whole batches of vectors before `end`. The stores come last, so the compiler may mix the formulas.
## Reads: item. Defines: result0, result1...
<%def name="each_batch(sweep, part, end)">
  for (; item + ${len(sweep.batch)} <= ${end}; item += ${len(sweep.batch)}) {
    % for coordinates in sweep.batch:
    const ${io.real(sweep.width)} result${loop.index} = ${io.result(part.epilogue, coordinates, "", sweep.width, ())};
    % endfor
    % for coordinates in sweep.batch:
    ${io.store(part.output, part.output.at(coordinates), f"result{loop.index}", sweep.width)}
    % endfor
  }
</%def>

## A loop over single elements, from the position `first` up to `end`.
## Reads: row and its counters. Defines: position, for the body.
<%def name="each_element(sweep, first, end, body)">
  for (index_t position = ${first}; position < ${end}; ++position) {
    ${visit(sweep.part, sweep.scalar, body)}
  }
</%def>

## The body for one step, unless the whole step lies in a layout's padding.
## Reads: the variables in the step's coordinates.
<%def name="visit(part, step, body)">
  % for case in step.cases():
  % if io.condition(case.shared_bounds):
  if (${io.condition(case.shared_bounds)}) {
    ${body(part, case)}
  }
  % else:
  ${body(part, case)}
  % endif
  % endfor
</%def>

## Reads one of `indices`. One that is negative, or too long for index_t, comes out at least as large as `rows`.
## Reads: rows, and the variables in the step's coordinates. Defines: index.
<%def name="read_index(indices, step)">
  % if indices.desc.dtype == "s64":
  const index_t index = min((ulong)${io.read(indices, indices.at(step.coordinates))}, (ulong)rows);
  % else:
  const index_t index = ${io.read(indices, indices.at(step.coordinates))};
  % endif
</%def>

## Stores the C expression `bits`, which has the output's storage type, without the epilogue.
## Reads: the variables in the step's coordinates.
<%def name="write(part, step, bits)">
  ${io.write(part.output, part.output.at(step.coordinates), bits, step.width, step.bounds)}
</%def>

## Computes the part's formula in 64-bit integers, and stores the low bits.
## Reads: the variables in the step's coordinates.
<%def name="finish_in_integers(part, step)">
  <%
    values = {}
    for tensor in part.epilogue.tensors:
        values[tensor.name] = integers.load(io, tensor, tensor.at(step.coordinates), step.width, step.bounds)
    result = integers.apply(io, part.epilogue.formula, step.width, values)
  %>
  ${write(part, step, integers.low_bits(part.output, result, step.width))}
</%def>

## Takes `value` through the part's epilogue and stores it. A copy or a constant is stored bit for bit.
## Reads: the variables in the step's coordinates.
<%def name="finish(part, step, value='')">
  % if part.copied:
  ${write(part, step, io.read(part.copied, part.copied.at(step.coordinates), step.width, step.bounds))}
  % elif part.converted:
  <% stored = io.read(part.converted, part.converted.at(step.coordinates), step.width, step.bounds) %>
  ${write(part, step, f"convert_{io.storage(part.output, step.width)}_sat({stored})")}
  % elif part.is_fill:
  ${write(part, step, f"({io.storage(part.output, step.width)})(as_{io.storage(part.output)}({part.fill_bits}))")}
  % else:
  ${io.finish(part.epilogue, step.coordinates, value, step.width, step.bounds)}
  % endif
</%def>
