## Loading and unpacking weights on a CPU. Each lane of a vector belongs to one column.
<%namespace name="dot_product" file="/cores/dot_product.cl.mako"/>
<%namespace name="fp4" file="/cores/few_rows/fp4.cl.mako"/>
<%!
  from primlib.cl.cores.few_rows.cpu import VNNI
  from primlib.cl.cores.threads.threads import LINE_BYTES

  PMADDUBSW_FEATURES = {4: "__SSSE3__", 8: "__AVX2__", 16: "__AVX512BW__"}
%>

## An early call. Each asks for the next few runs of the share, and the first also for the operands of a norm.
## Reads: early_call, first_panel, end_panel. Defines: first_run, first_words.
<%def name="prefetch_early()">
  const index_t first_run = (early_call - 1) * ${plan.runs_in_early_call};
  if (first_run >= (end_panel - first_panel) * ${plan.runs}) return;
  % for operand in plan.norm_operands:
  if (early_call == 1)
  for (index_t k = 0; k < ${plan.contraction.k}; k += ${LINE_BYTES // 4})
  ${io.prefetch(operand.tensor, operand.offset.substitute(m=0))}
  % endfor
  ${prefetch_runs("first_run", plan.runs_in_early_call)}
</%def>

## Asks for `count` runs of the work-group's share from number `first` on, with their scales and zero points.
## Reads: first_panel. Defines: first_words.
<%def name="prefetch_runs(first, count)">
  #if defined(__x86_64__) || defined(__aarch64__)
  global const char *first_words = (global const char *)weights + first_panel * ${plan.panel_bytes};
  for (index_t byte = 0; byte < ${count * plan.run_bytes}; byte += ${LINE_BYTES})
  __builtin_prefetch(first_words + ${first} * ${plan.run_bytes} + byte);
  #endif
  for (index_t run = ${first}; run < ${first} + ${count}; ++run) {
    ${prefetch_values("first_panel", "run")}
  }
</%def>

## Asks for the scales and zero points of the run that one C variable holds, counted from the panel in another.
## Reads: the variables `panel` and `run`.
<%def name="prefetch_values(panel, run)">
  % for operand in plan.contraction.b.parts[1:]:
    % for offset in plan.lines_of_values(operand, var(panel), var(run)):
  ${io.prefetch(operand.tensor, offset)}
    % endfor
  % endfor
</%def>

## Asks for the weights of a later step.
## Reads: words, ahead.
<%def name="prefetch_words()">
  #if defined(__x86_64__) || defined(__aarch64__)
  % for line in range(0, plan.step_bytes, LINE_BYTES):
  __builtin_prefetch(words + ahead + ${line});
  % endfor
  #endif
</%def>

## The words of vector `v` of the current step.
## Reads: words.
<%def name="word(v)" filter="trim" buffered="True">
  <% kind = io.vector("uint", plan.lanes) %>
  ${io.define("unaligned_words", f"typedef {kind} unaligned_words __attribute__((aligned(1)));")}
  *(global const unaligned_words *)(words + ${4 * plan.lanes * v})
</%def>

## Four elements of each word as bytes: all that it has, or else its low or its high nibbles.
## A mask and a flip of bits that follows it are one instruction with AVX-512.
## Reads: nothing.
<%def name="bytes_of(word, part, height)" filter="trim" buffered="True">
  <% flipped = plan.weights.flipped_bits %>
  % if plan.parts == 1:
  as_int${plan.lanes}(${word} ^ ${flipped})
  % elif plan.weights.is_fp4:
  as_int${plan.lanes}(${fp4.as_bytes(word, part, plan.lanes)})
  % elif part and plan.leaves_high_nibbles(height):
  as_int${plan.lanes}((${word} & 0xf0f0f0f0u) ^ (${flipped} & 0xf0f0f0f0u))
  % else:
  as_int${plan.lanes}((${word} >> ${4 * part} & 0x0f0f0f0fu) ^ (${flipped} >> ${4 * part} & 0x0f0f0f0fu))
  % endif
</%def>

## Term number `term` of vector `v` of the current step, as floats.
## Reads: word<vector>, or panel, run and step.
<%def name="as_float(v, term)" filter="trim" buffered="True">
  <% bits = plan.weights.bits %>
  % if not plan.weights.is_in_words:
  ${io.load(weights, plan.float_weights(v), plan.lanes)}
  % elif plan.looks_up:
  ${io.define("look_up", look_up_function())}
  look_up(word${v} >> ${4 * term})
  % elif plan.weights.is_fp4:
  ${fp4.as_float(f"word{v}", term, plan.lanes)}
  % elif plan.weights.is_signed:
  convert_float${plan.lanes}(as_int${plan.lanes}(word${v} << ${32 - bits - bits * term}) >> ${32 - bits})
  % else:
  convert_float${plan.lanes}(as_int${plan.lanes}(word${v} >> ${bits * term} & ${2**bits - 1}))
  % endif
</%def>

## The function that finds what the low 4 bits of each lane stand for.
## Reads: nothing. Defines: look_up.
<%def name="look_up_function()" filter="trim" buffered="True">
static inline float${plan.lanes} look_up(uint${plan.lanes} bits) {
  const float16 table = ${io.vector_of("float16", plan.weights.table)};
  #if defined(__AVX512F__) && ${plan.lanes} == 16
  return __builtin_ia32_permvarsf512(table, as_int16(bits));
  #else
  return shuffle(table, bits);
  #endif
}
</%def>

## The scales or zero points of the current run for vector `v` of the panel, as floats.
## Reads: run, panel.
<%def name="of_run(operand, v)" filter="trim" buffered="True">
  <% name = operand.tensor.name %>
  ${io.define(f"load_{name}", of_run_function(operand))}
  load_${name}(${name}, run, panel * ${plan.vectors} + ${v})
</%def>

## The function that `of_run` calls.
## Reads: nothing. Defines: load_<tensor>.
<%def name="of_run_function(operand)" filter="trim" buffered="True">
<%
  tensor, n, width = operand.tensor, plan.contraction.n, plan.lanes
  columns = var("vector") * width + lanes(width)
  offset = operand.offset.substitute(k=var("run", plan.runs) * plan.run, n=columns)
%>
static inline ${io.real(width)} load_${tensor.name}(global const ${io.storage(tensor)} *${tensor.name},
index_t run, index_t vector) {
  % if n % plan.columns:
  if (vector >= ${n // width}) return ${io.load(tensor, offset, width, [Bound(columns, n)])};
  % endif
  return ${io.load(tensor, offset, width)};
}
</%def>

## The sums `dot`, with the products of each lane's four unsigned `bytes` and four signed `levels` added.
## Reads: nothing.
<%def name="with_products(dot, bytes, levels)" filter="trim" buffered="True">
  % if plan.has_vnni:
  ${dot_product.call(VNNI, dot, bytes, levels, plan.lanes)}
  % else:
  ${io.define("add_products", dot_functions())}
  add_products(${dot}, ${bytes}, ${levels})
  % endif
</%def>

## The sums of `with_products` as ints.
## Reads: nothing.
<%def name="as_ints(dot)" filter="trim" buffered="True">
  % if plan.has_vnni:
  ${dot}
  % else:
  widened(${dot})
  % endif
</%def>

## The functions behind those two.
## Without VNNI, x86 multiplies bytes into pairs of 16 bits. Those hold a whole run of
## nibbles, and are widened once.
## Reads: nothing. Defines: add_products, widened.
<%def name="dot_functions()" filter="trim" buffered="True">
<% ints, size = io.vector("int", plan.lanes), 32 * plan.lanes %>
#if defined(${PMADDUBSW_FEATURES[plan.lanes]})
typedef char chars __attribute__((vector_size(${size // 8})));
typedef short shorts __attribute__((vector_size(${size // 8})));
static inline ${ints} add_products(${ints} dot, ${ints} bytes, ${ints} levels) {
  dot = as_${ints}((shorts)dot + __builtin_ia32_pmaddubsw${size}((chars)bytes, (chars)levels));
  % if plan.lanes < 16:
  __asm__("" : "+x"(dot));  // or the compiler reorders the additions, and runs out of registers
  % endif
  return dot;
}
static inline ${ints} widened(${ints} dot) {
  return as_${ints}(__builtin_ia32_pmaddwd${size}((shorts)dot, (shorts)(${ints})(0x10001)));
}
#else
static inline ${ints} add_products(${ints} dot, ${ints} bytes, ${ints} levels) {
  % for shift in range(0, 32, 8):
  dot += (bytes >> ${shift} & 255) * (levels << ${24 - shift} >> 24);
  % endfor
  return dot;
}
static inline ${ints} widened(${ints} dot) { return dot; }
#endif
</%def>
