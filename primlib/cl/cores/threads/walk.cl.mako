## The work-item's number, and the exit for those past the end or, given their `bounds`, in a layout's padding.
<%def name="begin(bounds=())">
  const index_t item = get_global_id(0);
  if (item >= items) return;
  % if io.condition(bounds):
  if (!(${io.condition(bounds)})) return;
  % endif
</%def>

## Nested loops around the caller's body, which runs where `bounds` hold.
<%def name="loops(counts, bounds=())">
  % for name, count in counts.items():
  for (index_t ${name} = 0; ${name} < ${count}; ++${name})
  % endfor
  {
    % if io.condition(bounds):
    if (!(${io.condition(bounds)})) continue;
    % endif
    ${caller.body()}
  }
</%def>

## A loop that the compiler must unroll, so that arrays indexed by it stay in registers.
<%def name="unrolled(name, count)">
  #pragma unroll
  for (index_t ${name} = 0; ${name} < ${count}; ++${name})\
</%def>
