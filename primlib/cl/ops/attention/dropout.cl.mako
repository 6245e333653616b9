## Dropout of the softmax's weights. A score's random word is that of `Random` for its row-major number.
<%namespace name="random" file="/ops/random/philox.cl.mako"/>

## `weights` after dropout, given their random `words`.
## Reads: the variables that the arguments name.
<%def name="applied(head, weights, words, width)" filter="trim" buffered="True">
  % if head.op.dropout:
  <% floats, factor = io.real(width), io.literal(head.op.kept_factor) %>
  (${weights} * (convert_${floats}(${words} >> 8) >= ${head.least_kept} ? (${floats})(${factor}) : (${floats})(0)))
  % else:
  ${weights}
  % endif
</%def>

## The same, with a block of Philox for each lane. `row` and `column` place the first lane among the scores, and the
## lanes are neighbouring queries, or keys if `along_keys` is set.
## Reads: head, state, sequence, the variables of `row` and `column`.
<%def name="drawn_and_applied(head, weights, row, column, width=1, along_keys=False)" filter="trim" buffered="True">
  % if head.op.dropout:
  <%
    n = io.vector("", width)
    distance = 1 if along_keys else head.key_count
    numbers = f"{number(head, row, column)} + {io.vector_of(f'ulong{n}', range(width))} * (ulong){distance}"
  %>
  ${io.define(f"philox{n}", capture(random.philox, n))}
  ${applied(head, weights, f"philox{n}({numbers}, {keys_and_step()})", width)}
  % else:
  ${weights}
  % endif
</%def>

## For a CPU: fills the array `words` for `rows` queries from `first_row` on, and `columns` keys from `first_column` on.
## It uses every word of a block. There are at most `most_columns` keys, and `strides` are those of a query and a key.
## Reads: words, head, state, sequence, the variables that the arguments name.
<%def name="draw(head, first_row, rows, first_column, columns, most_columns, strides)">
  ${io.define("philox_blocks16", capture(random.philox_blocks, 16))}
  for (index_t q = 0; q < ${rows}; ++q) {
    const ulong first_number = ${number(head, f"{first_row} + q", first_column)};
    const size_t unused = first_number % 4;
    uint16 line[${(most_columns + 3 + 15) // 16}];
    for (size_t b = 0; b * 16 < unused + (${columns}); ++b)
    line[b] = philox_blocks16(first_number / 4 + b * 4, ${keys_and_step()});
    for (size_t j = 0; j < ${columns}; ++j)
    ((uint *)words)[q * ${strides[0]} + j * ${strides[1]}] = ((uint *)line)[unused + j];
  }
</%def>

## The row-major number of a score.
## Reads: head, the variables of `row` and `column`.
<%def name="number(head, row, column)" filter="trim" buffered="True">
  (((ulong)head * ${head.query_count} + (${row})) * ${head.key_count} + (${column}))
</%def>

## The last three arguments of the functions of Philox.
## Reads: state, sequence.
<%def name="keys_and_step()" filter="trim" buffered="True">
  <%
    state = context["state"]
    seed, step = (f"(ulong)(u{io.storage(state)})state[{state.at([place])}]" for place in range(2))
  %>
  (uint)${seed}, (uint)((${seed} >> 32) + sequence), ${step}
</%def>
