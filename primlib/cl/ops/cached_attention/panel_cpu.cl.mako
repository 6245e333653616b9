## Attention of many new tokens over a cache. A work-item takes a panel of one head's rows, with a row in each lane.
<%namespace name="steps" file="/ops/cached_attention/steps.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  problem, task = plan
  width, run, vectors = problem.width, task.run, task.vectors
  floats, panel_rows = io.real(task.lanes), task.vectors * task.lanes
%>
${io.header(f"Panels of {panel_rows} rows, runs of {run} keys, and tiles of {task.height} by {vectors} vectors.")}
${steps.find_head(problem, "get_group_id(0) / panels")}
// Later rows see more keys. Short and long panels take turns, so that any range of work-groups has its share of each.
const index_t turn = get_group_id(0) % panels;
const index_t first_row = (turn % 2 ? turn / 2 : panels - 1 - turn / 2) * ${panel_rows};
const index_t last_row = min(first_row + ${panel_rows}, (index_t)(${problem.tokens} * ${problem.op.sharing})) - 1;
${steps.place_tokens(problem, f"first_row / {problem.op.sharing}", f"last_row / {problem.op.sharing}")}

// The queries are transposed. Lanes past the last row repeat it.
${floats} queries[${problem.depth}][${vectors}], sums[${problem.columns}][${vectors}] = {0};
${floats} largest[${vectors}], totals[${vectors}] = {0};
int${task.lanes} begins[${vectors}], ends[${vectors}];  // of the keys that each row sees
index_t all_see_from = 0, all_see_until = capacity;
for (index_t lane = 0; lane < ${panel_rows}; ++lane) {
  ${steps.find_row(problem, "min(first_row + lane, last_row)")}
  ${steps.place_token(problem)}
  ((real *)largest)[lane] = -INFINITY;
  ((int *)begins)[lane] = (int)seen_begin;
  ((int *)ends)[lane] = (int)seen_end;
  all_see_from = max(all_see_from, seen_begin);
  all_see_until = min(all_see_until, seen_end);
  for (index_t v = 0; v < ${problem.depth // width}; ++v) {
    ${steps.turn(problem, query, "query_head")}
    % for element in io.components("turned", width):
    ((real *)queries[v * ${width} + ${loop.index}])[lane] = ${element};
    % endfor
  }
}

for (index_t first = keys_begin; first < keys_end; first += ${run}) {
  const index_t count = min((index_t)${run}, keys_end - first);
  ${widen_run()}
  ${floats} weights[${run}][${vectors}];
  for (index_t i = 0; i < count; i += ${task.height}) {
    ${floats} tile[${task.height}][${vectors}] = {0};
    for (index_t d = 0; d < ${problem.depth}; ++d) {
      ${each_in_tile()}
      tile[t][j] = fma((${floats})(((const real *)keys[i + t])[d]), queries[d][j], tile[t][j]);
    }
    ${each_in_tile()}
    weights[i + t][j] = tile[t][j];
  }
  ${weigh()}
  for (index_t column = 0; column < ${problem.columns}; column += ${task.height}) {
    ${floats} tile[${task.height}][${vectors}];
    ${each_in_tile()}
    tile[t][j] = sums[column + t][j] * rescales[j];
    for (index_t i = 0; i < count; ++i) {
      ${each_in_tile()}
      tile[t][j] = fma((${floats})(((const real *)values[i])[column + t]), weights[i][j], tile[t][j]);
    }
    ${each_in_tile()}
    sums[column + t][j] = tile[t][j];
  }
}

for (index_t lane = 0; first_row + lane <= last_row && lane < ${panel_rows}; ++lane) {
  ${steps.find_row(problem, "first_row + lane")}
  const real row_largest = ((const real *)largest)[lane], total = ((const real *)totals)[lane];
  <% row_sums = io.vector_of(io.real(width), range(width), f"((const real *)sums[v * {width} + {{}}])[lane]") %>
  ${steps.finish_row(problem, False, "row_largest", "total", row_sums)}
}

## The heads of the unrolled loops over a register tile.
## Reads: nothing. Defines: t, j, for the statement that follows.
<%def name="each_in_tile()">
  ${walk.unrolled("t", plan.decisions.height)}
  ${walk.unrolled("j", plan.decisions.vectors)}
</%def>

## Converts the run's keys and values to f32. Rows past its end repeat the last.
## Reads: sequence, key_head, first, count. Defines: keys, values.
<%def name="widen_run()">
  <%
    problem, task = plan
    width = problem.width
  %>
  ${io.real(width)} keys[${task.run}][${problem.depth // width}], values[${task.run}][${problem.columns // width}];
  for (index_t i = 0; i < ${task.run}; ++i) {
    const index_t k = first + min(i, count - 1);
    % for name, cache in ("keys", next_key_cache), ("values", next_value_cache):
    for (index_t v = 0; v < ${cache.desc.dims[3] // width}; ++v) {
      ${name}[i][v] = ${io.load(cache, problem.in_cache(cache, "k"), width)};
    }
    % endfor
  }
</%def>

## Turns the run's products into weights, and finds by how much each row's earlier sums shrink.
## Reads: sequence, key_head, first_row, last_row, first, count, weights, largest, totals, begins, ends, all_see_from,
## all_see_until. Defines: rescales, all_see_run.
<%def name="weigh()">
  <%
    problem, task = plan
    floats = io.real(task.lanes)
  %>
  ${floats} rescales[${task.vectors}];
  const bool all_see_run = first >= all_see_from && first + count <= all_see_until;
  for (index_t j = 0; j < ${task.vectors}; ++j) {
    ${floats} run_largest = -INFINITY, run_total = 0;
    for (index_t i = 0; i < count; ++i) {
      const index_t k = first + i;
      ${floats} mask_values = 0;
      % if problem.op.mask:
      for (index_t lane = 0; lane < ${task.lanes}; ++lane) {
        ${steps.find_row(problem, f"min(first_row + j * {task.lanes} + lane, last_row)")}
        ((real *)&mask_values)[lane] = ${steps.mask_at(problem, "k")};
      }
      % endif
      ${floats} scores = ${steps.score(problem, "weights[i][j]", "mask_values", task.lanes)};
      if (!all_see_run) scores = (begins[j] <= (int)k) & (ends[j] > (int)k) ? scores : (${floats})(-INFINITY);
      weights[i][j] = scores;
      run_largest = scores > run_largest ? scores : run_largest;
    }
    ${steps.update_maximum(problem, "largest[j]", "run_largest", task.lanes)}
    for (index_t i = 0; i < count; ++i) {
      weights[i][j] = ${steps.weight(problem, "weights[i][j] - base", task.lanes)};
      run_total += weights[i][j];
    }
    totals[j] = fma(totals[j], rescale, run_total);
    rescales[j] = rescale;
  }
</%def>
