## A few rows times weights that are unpacked in registers. A work-group is one thread.
## It prepares a block of rows, and multiplies them by its share of the panels, a tile of rows at a time.
<%namespace name="activations" file="/cores/few_rows/activations.cl.mako"/>
<%namespace name="unpack" file="/cores/few_rows/cpu_weights.cl.mako"/>
<%!
  from primlib.cl import early_calls
  from primlib.cl.cores.few_rows.cpu import PREFETCH_DISTANCE
%>
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>
<%
  a, floats = plan.activations, io.real(plan.lanes)
  shortest = plan.heights[-1]
%>
${io.header(f"Tiles: {plan.heights} rows by {plan.columns} columns. Runs: {plan.run} terms.")}
const index_t first_row = get_group_id(1) * ${plan.block_rows};
const index_t rows = min((index_t)${plan.block_rows}, m_size - first_row);
const index_t padded_rows = (rows + ${shortest - 1}) / ${shortest} * ${shortest};
const index_t first_panel = get_group_id(0) * ${plan.panels} / get_num_groups(0);
const index_t end_panel = (get_group_id(0) + 1) * ${plan.panels} / get_num_groups(0);
global const char *end_of_share = (global const char *)weights + end_panel * ${plan.panel_bytes};
${early_calls.DECLARATION}
if (early_call) {
  ${unpack.prefetch_early()}
  return;
}
// The first weights arrive while the rows are prepared.
${unpack.prefetch_runs("0", plan.runs_ahead)}

// The rows that only fill up a tile repeat the last.
% if plan.uses_levels:
${io.vector("int", a.width // 4)} quads[${plan.block_rows}][${plan.row_pitch}];
float run_scales[${plan.block_rows}][${a.padded_k // plan.run}];
float run_sums[${plan.block_rows}][${a.padded_k // plan.run}];
% else:
${io.real(a.width)} prepared[${plan.block_rows}][${plan.row_pitch}];
% endif
for (index_t row = 0; row < padded_rows; ++row) {
  const index_t m = first_row + min(row, rows - 1), member = 0;
  % if plan.uses_levels:
  ${activations.as_levels(a, plan.weights, plan.run)}
  % else:
  <%activations:as_floats a="${a}">
    prepared[row][vector] = value;
  </%activations:as_floats>
  % endif
}

for (index_t panel = first_panel; panel < end_panel; ++panel) {
  ${floats} totals[${plan.block_rows}][${plan.vectors}];
  index_t row = 0;
  % for height in plan.heights:
  for (; row + ${height} <= padded_rows; row += ${height}) {
    ${tile(height)}
  }
  % endfor
  for (index_t m = first_row; m < first_row + rows; ++m)
  for (index_t v = 0; v < ${plan.vectors}; ++v) {
    const index_t vector = panel * ${plan.vectors} + v;
    <%vectors:positions size="${plan.contraction.n}" width="${plan.lanes}" args="position, bounds">
      <% coordinates = plan.contraction.coordinates_at(n=position) %>
      ${io.finish(plan.contraction.epilogue, coordinates, "totals[m - first_row][v]", plan.lanes, bounds)}
    </%vectors:positions>
  }
}

## Sums `height` rows from `row` on with the panel, over all of K. The last run may be short.
## Reads: row, panel, totals. Defines: total<row>_<vector>, words.
<%def name="tile(height)">
  <% whole_runs, last_steps = divmod(plan.steps, plan.steps_in_run) %>
  % for r, v in plan.outputs(height):
  ${io.real(plan.lanes)} total${r}_${v} = 0;
  % endfor
  global const char *words = (global const char *)weights + panel * ${plan.panel_bytes};
  % if whole_runs:
  for (index_t run = 0; run < ${whole_runs}; ++run) {
    ${add_run(height, plan.steps_in_run)}
  }
  % endif
  % if last_steps:
  {
    const index_t run = ${whole_runs};
    ${add_run(height, last_steps)}
  }
  % endif
  % for r, v in plan.outputs(height):
  totals[row + ${r}][${v}] = total${r}_${v};
  % endfor
</%def>

## Sums one run without its scales, and then adds it to the totals with them.
## Reads: run, row, panel, words, end_of_share, total<row>_<vector>.
## Defines: ahead, later_run, zero<vector>, dot<row>_<vector>_<chain>, scale<vector>.
<%def name="add_run(height, steps)">
  <% b, floats = plan.contraction.b, io.real(plan.lanes) %>
  % for v in range(plan.vectors):
    % if b.zero_points:
  const ${floats} zero${v} = ${unpack.of_run(b.zero_points, v)};
    % endif
  % endfor
  % for r, v in plan.outputs(height):
    % for chain in range(plan.chains(height)):
      % if plan.uses_levels:
  ${io.vector("int", plan.lanes)} dot${r}_${v}_${chain} = 0;
      % else:
  ${floats} dot${r}_${v}_${chain} = 0;
      % endif
    % endfor
  % endfor
  const index_t ahead = end_of_share - words > ${PREFETCH_DISTANCE} ? ${PREFETCH_DISTANCE} : 0;
  const index_t later_run = ahead ? run + ${plan.runs_ahead} : run;
  ${unpack.prefetch_values("panel", "later_run")}
  #pragma unroll ${plan.unrolled_steps(height)}
  for (index_t step = 0; step < ${steps}; ++step, words += ${plan.step_bytes}) {
    ${unpack.prefetch_words()}
    % if plan.uses_levels:
    ${step_of_levels(height)}
    % else:
    ${step_of_floats(height)}
    % endif
  }
  % for v in range(plan.vectors):
    % if b.scales:
  const ${floats} scale${v} = ${unpack.of_run(b.scales, v)};
    % endif
  % endfor
  % for r, v in plan.outputs(height):
  ${add_to_total(r, v, height)}
  % endfor
</%def>

## Multiplies one word of each column by the levels of each row.
## Reads: run, step, row, words, quads, dot<row>_<vector>_<chain>. Defines: word<vector>.
<%def name="step_of_levels(height)">
  <% ints = io.vector("int", plan.lanes) %>
  % for v in range(plan.vectors):
  const ${io.vector("uint", plan.lanes)} word${v} = ${unpack.word(v)};
  % endfor
  % for part in range(plan.parts):
  {
    % for v in range(plan.vectors):
    const ${ints} bytes${v} = ${unpack.bytes_of(f"word{v}", part, height)};
    % endfor
    % for r in range(height):
    const ${ints} levels${r} = ((const int *)quads[row + ${r}])[${plan.quad(part)}];
      % for v in range(plan.vectors):
    <% dot = f"dot{r}_{v}_{part % plan.chains(height)}" %>
    ${dot} = ${unpack.with_products(dot, f"bytes{v}", f"levels{r}")};
      % endfor
    % endfor
  }
  % endfor
</%def>

## Multiplies each term of one word, or one float, of each column by the floats of each row.
## Reads: run, step, row, panel, words, prepared, zero<vector>, dot<row>_<vector>_<chain>. Defines: word<vector>.
<%def name="step_of_floats(height)">
  <% floats, terms = io.real(plan.lanes), plan.weights.terms_in_word %>
  % if plan.weights.is_in_words:
    % for v in range(plan.vectors):
  const ${io.vector("uint", plan.lanes)} word${v} = ${unpack.word(v)};
    % endfor
  % endif
  % for term in range(terms):
  {
    % for v in range(plan.vectors):
      % if plan.contraction.b.zero_points:
    const ${floats} weight${v} = ${unpack.as_float(v, term)} - zero${v};
      % else:
    const ${floats} weight${v} = ${unpack.as_float(v, term)};
      % endif
    % endfor
    % for r in range(height):
    const ${floats} value${r} = ((const float *)prepared[row + ${r}])[run * ${plan.run} + step * ${terms} + ${term}];
      % for v in range(plan.vectors):
    <% dot = f"dot{r}_{v}_{term % plan.chains(height)}" %>
    ${dot} = fma(weight${v}, value${r}, ${dot});
      % endfor
    % endfor
  }
  % endfor
</%def>

## Adds the run's sum for row `r` and vector `v` to its total.
## Reads: run, row, run_scales, run_sums, zero<vector>, scale<vector>, dot<row>_<vector>_<chain>, total<row>_<vector>.
<%def name="add_to_total(r, v, height)">
  <%
    b, floats = plan.contraction.b, io.real(plan.lanes)
    chains = [f"dot{r}_{v}_{chain}" for chain in range(plan.chains(height))]
  %>
  {
    % if plan.uses_levels:
      % if plan.splits_bytes:
    ${floats} sum = convert_${floats}(${unpack.as_ints(chains[0])} + 16 * ${unpack.as_ints(chains[1])});
      % elif plan.leaves_high_nibbles(height):
    ${floats} sum = convert_${floats}(${chains[0]} + (${chains[1]} >> 4));
      % else:
    ${floats} sum = convert_${floats}(${" + ".join(map(unpack.as_ints, chains))});
      % endif
      % if b.zero_points:
    sum = fma(zero${v} + ${plan.weights.excess}, (${floats})(-run_sums[row + ${r}][run]), sum);
      % elif plan.weights.excess:
    sum -= run_sums[row + ${r}][run];
      % endif
    ${floats} scale = run_scales[row + ${r}][run];
    % else:
    const ${floats} sum = ${" + ".join(chains)};
    ${floats} scale = 1;
    % endif
    % if b.scales:
    scale *= scale${v};
    % endif
    total${r}_${v} = fma(sum, scale, total${r}_${v});
  }
</%def>
