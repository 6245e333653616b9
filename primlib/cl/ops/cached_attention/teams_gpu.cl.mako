## Attention over a cache. A work-group takes a block of one head's rows through one split of the keys.
<%namespace name="steps" file="/ops/cached_attention/steps.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  problem, block = plan
  width, run, members = problem.width, block.group, block.members
  floats = io.real(width)
  key_vectors, value_vectors = problem.depth // width, problem.columns // width
  own_vectors = (value_vectors + members - 1) // members
%>
${io.header(f"{block.rows} rows with teams of {members}, over runs of {run} keys, in vectors of {width}.")}
local ${floats} queries[${block.rows}][${key_vectors}];
local real weights[${block.rows}][${run + 1}];  // one more, so that the rows start in different banks
local real maxima[${block.rows}][${members}], totals[${block.rows}][${members}];
const index_t local_id = get_local_id(0), team = local_id / ${members}, member = local_id % ${members};
const index_t split = get_group_id(0) % splits, first_row = get_group_id(0) / splits % blocks * ${block.rows};
${steps.find_head(problem, "get_group_id(0) / splits / blocks")}
const index_t last_row = min(first_row + ${block.rows}, (index_t)(${problem.tokens} * ${problem.op.sharing})) - 1;
${steps.place_tokens(problem, f"first_row / {problem.op.sharing}", f"last_row / {problem.op.sharing}")}
const index_t row = min(first_row + team, last_row);  // teams past the last row repeat it
${steps.find_row(problem, "row")}
${steps.place_token(problem)}
for (index_t v = member; v < ${key_vectors}; v += ${members}) {
  ${steps.turn(problem, query, "query_head")}
  queries[team][v] = turned;
}
barrier(CLK_LOCAL_MEM_FENCE);

${floats} sums[${own_vectors}];
${walk.unrolled("i", own_vectors)} sums[i] = 0;
real largest = -INFINITY, own_total = 0;
for (index_t first = keys_begin + split * ${run}; first < keys_end; first += splits * ${run}) {
  {
    const index_t k = min(first + local_id, keys_end - 1);
    real products[${block.rows}];
    ${walk.unrolled("r", block.rows)} products[r] = 0;
    for (index_t v = 0; v < ${key_vectors}; ++v) {
      const ${floats} part = ${io.load(next_key_cache, problem.in_cache(next_key_cache, "k"), width)};
      ${walk.unrolled("r", block.rows)} {
        const ${floats} query_part = queries[r][v];
        % for left, right in zip(io.components("query_part", width), io.components("part", width)):
        products[r] = fma(${left}, ${right}, products[r]);
        % endfor
      }
    }
    ${walk.unrolled("r", block.rows)} weights[r][local_id] = products[r];
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // The team's keys are those of the run that its row sees.
  const index_t begin = max(first, seen_begin), end = min(first + ${run}, seen_end);
  real run_largest = -INFINITY;
  for (index_t k = begin + member; k < end; k += ${members}) {
    const real key_score = ${steps.score(problem, "weights[team][k - first]", steps.mask_at(problem, "k"))};
    weights[team][k - first] = key_score;
    run_largest = fmax(run_largest, key_score);
  }
  maxima[team][member] = run_largest;
  barrier(CLK_LOCAL_MEM_FENCE);

  for (index_t other = 0; other < ${members}; ++other) run_largest = fmax(run_largest, maxima[team][other]);
  ${steps.update_maximum(problem, "largest", "run_largest")}
  own_total *= rescale;
  for (index_t k = begin + member; k < end; k += ${members}) {
    const real key_weight = ${steps.weight(problem, "weights[team][k - first] - base")};
    weights[team][k - first] = key_weight;
    own_total += key_weight;
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  ${walk.unrolled("i", own_vectors)} sums[i] *= rescale;
  for (index_t k = begin; k < end; ++k) {
    const ${floats} key_weight = weights[team][k - first];
    ${walk.unrolled("i", own_vectors)} {
      const index_t v = min(i * ${members} + member, (index_t)${value_vectors - 1});
      sums[i] = fma(key_weight, ${io.load(next_value_cache, problem.in_cache(next_value_cache, "k"), width)}, sums[i]);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

totals[team][member] = own_total;
barrier(CLK_LOCAL_MEM_FENCE);
if (first_row + team <= last_row) {
  real total = 0;
  for (index_t other = 0; other < ${members}; ++other) total += totals[team][other];
  ${steps.finish_row(problem, block.is_split, "largest", "total", "sums[i]", "member", members)}
}
