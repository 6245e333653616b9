## Preparing row `m` of src. `a` is an Activations. The work-items of a team, each a `member`, take turns along it.
<%!
  from primlib.prologue import HIGHEST_LEVEL, LEAST_PEAK

  EVEN_THEN_ODD = {8: ".s02461357", 16: ".s024613578ace9bdf"}
  TEAM_HEADS = 16  # the members that add up the sums of the others
%>

## What a team needs for a norm. It must stand in the kernel's outermost scope.
## Reads: nothing. Defines: team_sums.
<%def name="declare(a)">
  % if a.norm and a.team > 1:
  local float team_sums[${a.team + TEAM_HEADS}];
  % endif
</%def>

## The caller's body for each vector of the prepared row, as floats.
## Reads: m, member. Defines: vector and value, for the body.
<%def name="as_floats(a)">
  ${statistics(a)}
  % if a.group:
  <%self:each_group a="${a}">
    for (index_t i = 0; i < ${a.vectors_in_group}; ++i) {
      ${levels_at(a, "i")}
      const ${io.real(a.width)} value = convert_${io.real(a.width)}(levels) * scale;
      ${caller.body()}
    }
  </%self:each_group>
  % else:
  for (index_t vector = member; vector < ${a.vectors}; vector += ${a.team}) {
    const ${io.real(a.width)} value = ${prepared(a)};
    ${caller.body()}
  }
  % endif
</%def>

## Rounds the row to levels, and stores four in each int of `quads`. Each run also gets its scale and its levels' sum.
## The two nibbles of a byte are unpacked into two vectors, so for 4-bit weights each 8 levels have the even ones first.
## Reads: m, member, row, quads, run_scales, run_sums.
<%def name="as_levels(a, weights, run)">
  <% in_run, quads = run // a.width, io.vector("int", a.width // 4) %>
  ${statistics(a)}
  <%self:each_group a="${a}">
    for (index_t part = 0; part < ${a.group // run}; ++part) {
      ${io.vector("int", a.width)} sum = 0;
      #pragma unroll
      for (index_t i = 0; i < ${in_run}; ++i) {
        ${levels_at(a, f"part * {in_run} + i")}
        sum += levels;
        % if weights.bits == 4:
        const char${a.width} bytes = convert_char${a.width}(levels)${EVEN_THEN_ODD[a.width]};
        % else:
        const char${a.width} bytes = convert_char${a.width}(levels);
        % endif
        quads[row][vector] = as_${quads}(bytes);
      }
      const index_t run = group * ${a.group // run} + part;
      run_scales[row][run] = scale * ${io.literal(weights.unit)};
      run_sums[row][run] = ${across_lanes("sum", "int", a.width, "sum")} * ${weights.sum_factor};
    }
  </%self:each_group>
</%def>

## The caller's body for each group that shares a dynamic scale.
## Magnitudes are compared as integers, among which NaN is the largest. NaN or infinity makes the scale NaN.
## Reads: m, member. Defines: group, held, factor and scale, for the body.
<%def name="each_group(a)">
  <% ints = io.vector("int", a.width) %>
  for (index_t group = member; group < ${a.padded_k // a.group}; group += ${a.team}) {
    % if a.holds_group:
    ${io.real(a.width)} held[${a.vectors_in_group}];
    % endif
    ${ints} peaks = as_int(${io.literal(LEAST_PEAK)});
    for (index_t i = 0; i < ${a.vectors_in_group}; ++i) {
      const index_t vector = group * ${a.vectors_in_group} + i;
      const ${io.real(a.width)} value = ${prepared(a)};
      const ${ints} magnitudes = as_${ints}(value) & 0x7fffffff;
      peaks = magnitudes > peaks ? magnitudes : peaks;
      % if a.holds_group:
      held[i] = value;
      % endif
    }
    const float peak = as_float(${across_lanes("largest", "int", a.width, "peaks")});
    const float factor = ${HIGHEST_LEVEL}.0f / peak;
    const float scale = peak / ${HIGHEST_LEVEL}.0f + (peak - peak);
    ${caller.body()}
  }
</%def>

## The levels of the vector with this `number` in its group. Adding 1.5 * 2^23 rounds a float to an integer.
## Reads: m, group, held, factor. Defines: vector, unrounded, levels.
<%def name="levels_at(a, number)">
  <% floats, ints = io.real(a.width), io.vector("int", a.width) %>
  const index_t vector = group * ${a.vectors_in_group} + ${number};
  % if a.holds_group:
  const ${floats} unrounded = held[${number}];
  % else:
  const ${floats} unrounded = ${prepared(a)};
  % endif
  const ${ints} levels = as_${ints}(fma(unrounded, (${floats})(factor), (${floats})(0x1.8p23f))) - as_int(0x1.8p23f);
</%def>

## The statistics of a norm. The mean is summed around the row's first element, so that a constant row gives exactly 0.
## Reads: m, member. Defines: origin, deviations, mean, squares, inverse_deviation.
<%def name="statistics(a)">
  % if a.norm == "layer":
  const float origin = ${io.load(a.src.tensor, a.src.offset.substitute(k=0))};
  ${row_sum(a, "deviations", f"{stored(a, a.src)} - origin", "term")}
  const float mean = origin + deviations / ${a.k};
  % endif
  % if a.norm:
  ${row_sum(a, "squares", centred(a), "term * term")}
  const float inverse_deviation = 1 / sqrt(squares / ${a.k} + ${io.literal(a.prologue.epsilon)});
  % endif
</%def>

## Sums `summand`, which reads the vector `term`, over the row. Every member of a team gets the result.
## Reads: m, member, team_sums. Defines: the variable `name`.
<%def name="row_sum(a, name, term, summand)">
  float ${name};
  {
    ${io.real(a.width)} sums = 0;
    for (index_t vector = member; vector < ${a.vectors}; vector += ${a.team}) {
      const ${io.real(a.width)} term = ${zero_past_end(a, term)};
      sums += ${summand};
    }
    ${name} = ${across_lanes("sum", "float", a.width, "sums")};
    % if a.team > 1:
    <% heads = min(TEAM_HEADS, a.team) %>
    team_sums[member] = ${name};
    barrier(CLK_LOCAL_MEM_FENCE);
    if (member < ${heads}) {
      for (index_t other = member + ${heads}; other < ${a.team}; other += ${heads}) ${name} += team_sums[other];
      team_sums[${a.team} + member] = ${name};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ${name} = 0;
    for (index_t head = 0; head < ${heads}; ++head) ${name} += team_sums[${a.team} + head];
    % endif
  }
</%def>

## Vector number `vector` of the row after the prologue, with zeros past the row's end.
## Reads: m, vector, mean, inverse_deviation.
<%def name="prepared(a)" filter="trim" buffered="True">
  % if a.prologue:
  <% operands = {operand.tensor.name: stored(a, operand) for operand in a.operands} %>
  ${zero_past_end(a, io.apply("prologue", a.prologue.formula, a.width, value=normalized(a), **operands))}
  % else:
  ${stored(a, a.src)}
  % endif
</%def>

## That vector of src after the norm.
## Reads: m, vector, mean, inverse_deviation.
<%def name="normalized(a)" filter="trim" buffered="True">
  % if a.norm:
  ${centred(a)} * inverse_deviation
  % else:
  ${stored(a, a.src)}
  % endif
</%def>

## That vector of src without the row's mean, if the norm has one.
## Reads: m, vector, mean.
<%def name="centred(a)" filter="trim" buffered="True">
  % if a.norm == "layer":
  (${stored(a, a.src)} - mean)
  % else:
  ${stored(a, a.src)}
  % endif
</%def>

## That vector of an operand as it is stored.
## Reads: m, vector.
<%def name="stored(a, operand)" filter="trim" buffered="True">
  ${io.load(operand.tensor, operand.offset.substitute(k=a.position), a.width, a.bounds)}
</%def>

## The C expression `value`, with 0 in the lanes past the row's end.
## Reads: vector.
<%def name="zero_past_end(a, value)" filter="trim" buffered="True">
  % if a.padded_k > a.k:
  <% lane = io.vector_of(io.vector("int", a.width), range(a.width)) %>
  (${lane} < (int)clamp(${a.k} - (long)vector * ${a.width}, 0L, ${a.width}L) ? ${value} : (${io.real(a.width)})(0))
  % else:
  ${value}
  % endif
</%def>

## The "sum" or the "largest" of the lanes of `value`.
## Reads: nothing.
<%def name="across_lanes(operation, scalar, width, value)" filter="trim" buffered="True">
  <% name = f"{operation}_of_{io.vector(scalar, width)}" %>
  ${io.define(name, halving_function(name, operation, scalar, width))}
  ${name}(${value})
</%def>

## The function that `across_lanes` calls. It merges the two halves of a vector until one lane is left.
## Reads: nothing. Defines: the function `name`.
<%def name="halving_function(name, operation, scalar, width)" filter="trim" buffered="True">
static inline ${scalar} ${name}(${io.vector(scalar, width)} x${width}) {
  % for half in (size for size in (8, 4, 2, 1) if size < width):
    <% low, high = f"x{2 * half}.lo", f"x{2 * half}.hi" %>
    % if operation == "sum":
  const ${io.vector(scalar, half)} x${half} = ${low} + ${high};
    % else:
  const ${io.vector(scalar, half)} x${half} = ${low} > ${high} ? ${low} : ${high};
    % endif
  % endfor
  return x1;
}
</%def>
