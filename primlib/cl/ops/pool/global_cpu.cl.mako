## The defs that the two CPU templates of global pooling share. `accumulators` gives the C of each accumulator.

## Gives the accumulators the values of `formulas`, all at once. `operands` gives the C of any other variable.
## Reads: the names in `accumulators` and `operands`. Defines: next_<accumulator>.
<%def name="update(event, formulas, accumulators, operands, width)">
  % for name, formula in formulas.items():
  <% value = io.apply(f"{name}_after_{event}", formula, width, **accumulators, **operands) %>
  const ${io.real(width)} next_${name} = ${value};
  % endfor
  % for name in formulas:
  ${accumulators[name]} = next_${name};
  % endfor
</%def>

## Computes the results of `width` channels from their accumulators, and stores them.
## Reads: row, and the names in `accumulators` and `channel`.
<%def name="finish(accumulators, channel, width, bounds=())">
  % for epilogue, formula in zip(plan.epilogues, plan.fold.results):
  <% result = io.apply(f"{epilogue.output.name}_result", formula, width, **accumulators) %>
  ${io.finish(epilogue, plan.dst_coordinates(channel), result, width, bounds)}
  % endfor
</%def>
