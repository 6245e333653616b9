<%! from primlib.cl.cores.elementwise.sweep import AHEAD, PIECE, Runs %>
<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>

## The caller's body, given a part and a step, for each element of each sweep.
<%def name="each(sweeps)">
  % if isinstance(sweeps[0], Runs):
  ${affinity.thread()}
  % endif
  <% through = runs if isinstance(sweeps[0], Runs) else items %>
  % if len(sweeps) == 1:
  ${through(sweeps[0], caller.body)}
  % else:
    % for sweep in sweeps:
  {
    const index_t count = count_${loop.index};
    ${through(sweep, caller.body)}
  }
    % endfor
  % endif
</%def>

<%def name="items(sweep, body)">
  const index_t item = get_global_id(0);
  if (item < count / ${sweep.width}) {
    ${visit(sweep.part, sweep.vector, body)}
  % if sweep.has_tail:
  } else if (item == count / ${sweep.width}) {
    ${scalars(sweep, f"item * {sweep.width}", "count", body)}
  % endif
  }
</%def>

<%def name="runs(sweep, body)">
  % if sweep.is_flat:
  const ulong pieces = (count + ${PIECE - 1}) / ${PIECE};
  % else:
  const ulong pieces = count / ${sweep.run} * ${sweep.pieces};
  % endif
  const index_t end_piece = (thread + 1) * pieces / get_num_groups(0);
  for (index_t piece = thread * pieces / get_num_groups(0); piece < end_piece; ++piece) {
    % if sweep.is_flat:
    const index_t first = piece * ${PIECE}, end = min(first + ${PIECE}, count);
    % else:
    const index_t row = piece / ${sweep.pieces}, skipped = piece % ${sweep.pieces} * ${PIECE};
    const index_t first = ${sweep.start} + skipped, end = first + min(${sweep.run} - skipped, (index_t)${PIECE});
    % endif
    const index_t first_item = (first + ${sweep.width - 1}) / ${sweep.width}, end_item = end / ${sweep.width};
    % if sweep.skewed:
    #pragma clang loop vectorize(disable)
    ${scalars(sweep, "first", f"min(first_item * {sweep.width}, end)", body)}
    % endif
    % if sweep.streams and sweep.part.may_be_in_place:
    if ((size_t)${sweep.part.in_place} == (size_t)${sweep.part.epilogue.output.name}) {
      ${vectors(sweep.part, sweep.vector, body)}
    } else {
      ${vectors(sweep.streamed, sweep.vector, body)}
    }
    % else:
    ${vectors(sweep.streamed if sweep.streams else sweep.part, sweep.vector, body)}
    % endif
    % if sweep.has_tail:
    #pragma clang loop vectorize(disable)
    ${scalars(sweep, f"max(first_item, end_item) * {sweep.width}", "end", body)}
    % endif
  }
</%def>

<%def name="vectors(part, step, body)">
  <% output = part.epilogue.output %>
  for (index_t item = first_item; item < end_item; ++item) {
    % if step.width >= 8 and not (output.streams or part.epilogue.reads_output):
    ${io.prefetch(output, output.at(step.coordinates).at(0) + AHEAD)}
    % endif
    ${visit(part, step, body)}
  }
</%def>

<%def name="scalars(sweep, first, end, body)">
  for (index_t position = ${first}; position < ${end}; ++position) {
    ${visit(sweep.part, sweep.scalar, body)}
  }
</%def>

<%def name="visit(part, step, body)">
  <% shared, step = step.split() %>
  % if io.condition(shared):
  if (${io.condition(shared)}) {
    ${body(part, step)}
  }
  % else:
  ${body(part, step)}
  % endif
</%def>

<%def name="write(part, step, bits)">
  <% output = part.epilogue.output %>
  ${io.write(output, output.at(step.coordinates), bits, step.width, step.bounds)}
</%def>

## The epilogue. A copy or a constant is stored bit for bit.
<%def name="finish(part, step, value='')">
  <% output = part.epilogue.output %>
  % if part.copied:
  ${write(part, step, io.read(part.copied, part.copied.at(step.coordinates), step.width, step.bounds))}
  % elif part.epilogue.formula.op == "constant":
  ${write(part, step, f"({io.storage(output, step.width)})(as_{io.storage(output)}({part.constant_bits}))")}
  % else:
  ${io.finish(part.epilogue, step.coordinates, value, step.width, step.bounds)}
  % endif
</%def>
