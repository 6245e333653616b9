## Attention of one new token over a cache. A work-item takes one split of a head's keys, and appends to it too.
<%namespace name="steps" file="/ops/cached_attention/steps.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  problem, task = plan
  width, run = problem.width, task.run
  floats = io.real(width)
  key_vectors, value_vectors, score_vectors = problem.depth // width, problem.columns // width, run // width
%>
${io.header(f"{task.heads} query heads at a time, over runs of {run} keys, in vectors of {width}.")}
${steps.find_head(problem, "get_group_id(0) / splits")}
const index_t split = get_group_id(0) % splits, token = 0;
const index_t stride = splits * ${run};  // from one of this split's runs to its next
${steps.place_token(problem)}
if (${steps.needs_copy()}) {
  for (index_t first = split * ${run}; first < capacity; first += stride) {
    for (index_t k = first; k < min(first + ${run}, (index_t)capacity); ++k) {
      ${steps.copy_row(problem)}
    }
  }
}
if (fits && position / ${run} % splits == split) {
  ${steps.append_token(problem)}
}
for (index_t first_row = 0; first_row < ${problem.op.sharing}; first_row += ${task.heads}) {
  ${floats} queries[${task.heads}][${key_vectors}], sums[${task.heads}][${value_vectors}] = {0};
  ${floats} totals[${task.heads}] = {0};
  real largest[${task.heads}];
  for (index_t h = 0; h < ${task.heads}; ++h) {
    const index_t query_head = key_head * ${problem.op.sharing} + first_row + h;
    largest[h] = -INFINITY;
    for (index_t v = 0; v < ${key_vectors}; ++v) {
      ${steps.turn(problem, query, "query_head")}
      queries[h][v] = turned;
    }
  }
  for (index_t first = seen_begin / stride * stride + split * ${run}; first < seen_end; first += stride) {
    const index_t begin = max(first, seen_begin), end = min(first + ${run}, seen_end);
    if (begin >= end) continue;
    ${multiply_keys()}
    ${floats} weights[${task.heads}][${score_vectors}];
    ${walk.unrolled("h", task.heads)} {
      ${weigh()}
    }
    ${add_values()}
  }
  ${walk.unrolled("h", task.heads)} {
    const index_t row = first_row + h, query_head = key_head * ${problem.op.sharing} + row;
    const real total = ${" + ".join(io.components("totals[h]", width))};
    ${steps.finish_row(problem, task.is_split, "largest[h]", "total", "sums[h][v]")}
  }
}

## Multiplies each query by each key of the run, but leaves the lanes to be added up. A key that the token does not see
## is replaced by one that it does. The run's values are fetched meanwhile.
## Reads: sequence, key_head, queries, first, begin, end. Defines: products.
<%def name="multiply_keys()">
  <%
    problem, task = plan
    floats = io.real(problem.width)
  %>
  ${floats} products[${task.heads}][${task.run}];
  for (index_t i = 0; i < ${task.run}; ++i) {
    const index_t k = clamp(first + i, begin, end - 1);
    ${prefetch_row(next_value_cache, "k")}
    ${floats} key_products[${task.heads}] = {0};
    ${walk.unrolled("v", problem.depth // problem.width)} {
      const ${floats} part = ${io.load(next_key_cache, problem.in_cache(next_key_cache, "k"), problem.width)};
      ${walk.unrolled("h", task.heads)} key_products[h] = fma(queries[h][v], part, key_products[h]);
    }
    ${walk.unrolled("h", task.heads)} products[h][i] = key_products[h];
  }
</%def>

## Turns one query's products into weights, with a key in each lane, and rescales what it has summed so far.
## Reads: sequence, key_head, token, first_row, h, products, first, begin, end, largest, totals, sums, weights.
## Defines: run_largest, run_maxima, and the names of `update_maximum`.
<%def name="weigh()">
  <%
    problem, task = plan
    width = problem.width
    floats = io.real(width)
    both = io.components("a", width) + io.components("b", width)
    maxima = io.components("run_maxima", width)
  %>
  // Each round adds neighbouring lanes, and packs two vectors into one. Lane i of the last has the whole of key i.
  % for halving in range(1, width.bit_length()):
  ${walk.unrolled("i", task.run >> halving)} {
    const ${floats} a = products[h][2 * i], b = products[h][2 * i + 1];
    products[h][i] = ${io.vector_of(floats, both[0::2])} + ${io.vector_of(floats, both[1::2])};
  }
  % endfor
  ${floats} run_maxima = -INFINITY;
  ${walk.unrolled("i", task.run // width)} {
    const int${width} keys = ${io.vector_of(f"int{width}", range(width))} + (int)(i * ${width});
    ${floats} mask_values = 0;
    % if problem.op.mask:
    for (index_t lane = 0; lane < ${width}; ++lane) {
      const index_t k = clamp(first + i * ${width} + lane, begin, end - 1);
      const index_t query_head = key_head * ${problem.op.sharing} + first_row + h;
      ((real *)&mask_values)[lane] = ${steps.mask_at(problem, "k")};
    }
    % endif
    const ${floats} scores = ${steps.score(problem, "products[h][i]", "mask_values", width)};
    weights[h][i] = (keys >= (int)(begin - first)) & (keys < (int)(end - first)) ? scores : (${floats})(-INFINITY);
    run_maxima = weights[h][i] > run_maxima ? weights[h][i] : run_maxima;
  }
  % for halving in range(1, width.bit_length()):
  {
    const ${floats} others = ${io.vector_of(floats, maxima[width >> halving :] + maxima[: width >> halving])};
    run_maxima = others > run_maxima ? others : run_maxima;
  }
  % endfor
  const real run_largest = run_maxima.s0;
  ${steps.update_maximum(problem, "largest[h]", "run_largest")}
  totals[h] *= rescale;
  ${walk.unrolled("v", problem.columns // width)} sums[h][v] *= rescale;
  ${walk.unrolled("i", task.run // width)} {
    weights[h][i] = ${steps.weight(problem, "weights[h][i] - base", width)};
    totals[h] += weights[h][i];
  }
</%def>

## Adds the run's weighted values to the sums. The keys of this split's next run are fetched meanwhile.
## Reads: sequence, key_head, weights, sums, first, begin, end, stride, seen_end.
<%def name="add_values()">
  <%
    problem, task = plan
    floats = io.real(problem.width)
  %>
  for (index_t k = begin; k < end; ++k) {
    const index_t ahead = min(k + stride, seen_end - 1);
    ${prefetch_row(next_key_cache, "ahead")}
    ${walk.unrolled("v", problem.columns // problem.width)} {
      const ${floats} part = ${io.load(next_value_cache, problem.in_cache(next_value_cache, "k"), problem.width)};
      ${walk.unrolled("h", task.heads)} {
        sums[h][v] = fma((${floats})(((const real *)weights[h])[k - first]), part, sums[h][v]);
      }
    }
  }
</%def>

## Asks for each cache line of the row of a cache whose position is in the C variable `position`.
## Reads: sequence, key_head, the variable `position`.
<%def name="prefetch_row(cache, position)">
  % for column in plan.problem.line_starts(cache):
  ${io.prefetch(cache, plan.problem.in_cache(cache, position, column))}
  % endfor
</%def>
