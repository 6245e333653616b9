## Numbers the work-item. It returns if it is past the end or if `bounds` fail, as they do in a layout's padding.
## Reads: items. Defines: item.
<%def name="begin(bounds=())">
  const index_t item = get_global_id(0);
  if (item >= items) return;
  % if io.condition(bounds):
  if (!(${io.condition(bounds)})) return;
  % endif
</%def>

## Nested loops around the caller's body, which runs where `bounds` hold. `counts` maps each counter to its end.
## Reads: the variables in `bounds`. Defines: the counters, for the body.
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

## The head of a loop that the compiler must unroll, so that arrays indexed by its counter stay in registers.
## Reads: nothing. Defines: the counter `name`, for the statement that follows.
<%def name="unrolled(name, count)">
  #pragma unroll
  for (index_t ${name} = 0; ${name} < ${count}; ++${name})\
</%def>

## Prints the caller's body `count` times. Intel's compiler may ignore the hint of `unrolled`, but cannot undo this.
## Reads: nothing. Defines: the constant `name`, for the body.
<%def name="repeated(name, count)">
  % for number in range(count):
  {
    const index_t ${name} = ${number};
    ${caller.body()}
  }
  % endfor
</%def>
