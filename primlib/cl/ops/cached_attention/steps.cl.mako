## The steps that the kernels of attention over a cache share. problem.py explains heads, rows and splits.

## Finds the head whose number is the C expression `number`, and the position of its sequence's first new token.
## Reads: nothing. Defines: head, sequence, key_head, filled, capacity.
<%def name="find_head(problem, number)">
  const index_t head = ${number};
  const index_t sequence = head / ${problem.key_heads}, key_head = head % ${problem.key_heads};
  const long filled = ${io.read(lengths, lengths.at([var("sequence")]))};
  const long capacity = ${problem.capacity};
</%def>

## Finds the token and the query head of a row.
## Reads: key_head, the variables of `row`. Defines: token, query_head.
<%def name="find_row(problem, row)">
  const index_t token = (${row}) / ${problem.op.sharing};
  const index_t query_head = key_head * ${problem.op.sharing} + (${row}) % ${problem.op.sharing};
</%def>

## Finds the position of a token, and the keys that it sees. One that does not fit the cache sees none.
## Reads: filled, capacity, token. Defines: fits, position, seen_begin, seen_end.
<%def name="place_token(problem)">
  const bool fits = (ulong)(filled + (long)token) < (ulong)capacity;
  const index_t position = fits ? filled + (long)token : 0;
  const index_t seen_end = fits ? position + 1 : 0;
  const index_t seen_begin = ${window_start(problem, "seen_end")};
</%def>

## Finds the keys that any of the tokens from `first` to `last` sees, which are C expressions.
## Reads: filled, capacity. Defines: keys_begin, keys_end, first_end.
<%def name="place_tokens(problem, first, last)">
  const index_t first_end = clamp(filled + (long)(${first}) + 1, 0L, capacity);
  const index_t keys_begin = ${window_start(problem, "first_end")};
  const index_t keys_end = filled + (long)(${first}) < capacity ? clamp(filled + (long)(${last}) + 1, 0L, capacity) : 0;
</%def>

## The first key that a token sees, if the C variable `end` is one more than its position.
## Reads: the variable `end`.
<%def name="window_start(problem, end)" filter="trim" buffered="True">
  % if problem.op.window:
  ${end} - min(${end}, (index_t)${problem.op.window})
  % else:
  0
  % endif
</%def>

## Loads vector `v` of a query or a new key, and applies the rotary embedding. The C variable `head` is its head.
## Reads: sequence, token, position, v. Defines: turned.
<%def name="turn(problem, tensor, head)">
  <% width = problem.width %>
  ${io.real(width)} turned = ${io.load(tensor, problem.in_token(tensor, head), width)};
  % if problem.op.pairs:
  <%
    pair, cosines, sines = problem.pair, context["cosines"], context["sines"]
    in_tables = [var("position"), pair.number]
  %>
  if (v < ${2 * problem.op.pairs // width}) {
    const ${io.real(width)} partner = ${io.load(tensor, problem.in_token(tensor, head, pair.partner), width)};
    const ${io.real(width)} cosine = ${io.load(cosines, cosines.at(in_tables), width)};
    const ${io.real(width)} sine = ${io.load(sines, sines.at(in_tables), width)};
    turned = fma(turned, cosine, (2 * ${io.number(pair.side, width)} - 1) * partner * sine);
  }
  % endif
</%def>

## Stores the key and the value of a token that fits.
## Reads: sequence, key_head, token, position.
<%def name="append_token(problem)">
  <% width = problem.width %>
  for (index_t v = 0; v < ${problem.depth // width}; ++v) {
    ${turn(problem, key, "key_head")}
    ${io.store(next_key_cache, problem.in_cache(next_key_cache, "position"), "turned", width)}
  }
  for (index_t v = 0; v < ${problem.columns // width}; ++v) {
    const ${io.real(width)} part = ${io.load(value, problem.in_token(value, "key_head"), width)};
    ${io.store(next_value_cache, problem.in_cache(next_value_cache, "position"), "part", width)}
  }
</%def>

## The test that a next cache is other memory than its cache, so that the old rows have to be copied.
## Reads: nothing.
<%def name="needs_copy()" filter="trim" buffered="True">
  next_key_cache != key_cache || next_value_cache != value_cache
</%def>

## Copies row `k` of both caches to the next caches.
## Reads: sequence, key_head, k.
<%def name="copy_row(problem)">
  % for old, new in (key_cache, next_key_cache), (value_cache, next_value_cache):
  <% stored = io.read(old, problem.in_cache(old, "k"), problem.width) %>
  for (index_t v = 0; v < ${old.desc.dims[3] // problem.width}; ++v) {
    ${io.write(new, problem.in_cache(new, "k"), stored, problem.width)}
  }
  % endfor
</%def>

## The scores for `width` dot products. `mask_values` is their part of the mask, if there is one.
## Reads: nothing.
<%def name="score(problem, product, mask_values, width=1)" filter="trim" buffered="True">
  ${io.apply("score", problem.op.score, width, product=product, mask=mask_values)}
</%def>

## The mask's element for a row and the key whose position is in the C variable `k`, or 0 without a mask.
## Reads: sequence, query_head, token, the variable `k`.
<%def name="mask_at(problem, k)" filter="trim" buffered="True">
  % if problem.op.mask:
  <% mask = context["mask"] %>
  ${io.load(mask, mask.at([var("sequence"), var("query_head"), var("token"), var(k)]))}
  % else:
  0
  % endif
</%def>

## The weight of a score that lies `difference` from the base.
## Reads: nothing.
<%def name="weight(problem, difference, width=1)" filter="trim" buffered="True">
  ${io.apply("weight", problem.exp, width, x=difference)}
</%def>

## Raises the running maximum `largest` to cover `run_largest`.
## Scores are then taken relative to `base`, and the earlier total and sums must be multiplied by `rescale`.
## While all scores are -inf the base is 0, which gives them no weight and makes no NaN.
## Reads: nothing. Defines: new_largest, base, rescale.
<%def name="update_maximum(problem, largest, run_largest, width=1)">
  const ${io.real(width)} new_largest = ${run_largest} > ${largest} ? ${run_largest} : ${largest};
  const ${io.real(width)} base = new_largest == -INFINITY ? (${io.real(width)})(0) : new_largest;
  const ${io.real(width)} rescale = ${weight(problem, f"{largest} - base", width)};
  ${largest} = new_largest;
</%def>

## Finds what a row's weighted sums are multiplied by. A row that has seen no key gets 0.
## Reads: query_head. Defines: factor, divisor.
<%def name="find_factor(problem, largest, total)">
  % if problem.op.sinks:
  <% sink = io.load(context["sinks"], context["sinks"].at([var("query_head")])) %>
  const real divisor = ${total} + ${weight(problem, f"{sink} - {largest}")};
  % else:
  const real divisor = ${total};
  % endif
  const real factor = ${total} == 0 ? 0 : 1 / divisor;
</%def>

## Ends a row: writes its output or, if the keys are split, leaves this split's results for the merge.
## `sums` is a C expression for the vector that `each_vector` names.
## Reads: head, sequence, token, query_head, row, and if the keys are split, split and splits.
## Defines: result, or the names of `find_factor`.
<%def name="finish_row(problem, is_split, largest, total, sums, first='0', step=1)">
  <% width = problem.width %>
  % if is_split:
  <% in_sums = context["split_sums"].at([var("result") * problem.columns + problem.elements]) %>
  const index_t result = (head * ${problem.tokens} * ${problem.op.sharing} + row) * splits + split;
  if (${first} == 0) {
    split_maxima[result] = ${largest};
    split_totals[result] = ${total};
  }
  ${each_vector(problem, first, step)} {
    ${io.store(context["split_sums"], in_sums, sums, width)}
  }
  % else:
  ${find_factor(problem, largest, total)}
  ${each_vector(problem, first, step)} {
    ${io.store(dst, problem.in_token(dst, "query_head"), f"{sums} * factor", width)}
  }
  % endif
</%def>

## The head of an unrolled loop over every `step`th vector of a value, from `first` on. Its `i`th turn takes vector `v`.
## Reads: the variables of `first`. Defines: i, v, for the statement that follows.
<%def name="each_vector(problem, first, step)">
  <% vectors = problem.columns // problem.width %>
  #pragma unroll
  for (index_t i = 0, v = ${first}; i < ${(vectors + step - 1) // step}; ++i, v += ${step})
  if (v < ${vectors})\
</%def>
