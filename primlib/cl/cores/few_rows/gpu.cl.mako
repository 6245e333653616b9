## A few rows times weights that are unpacked in registers. A team of work-items shares the runs of each column, and
## adds up its sums at the end. The weights never pass through local memory; only rows that need preparing do.
<%namespace name="activations" file="/cores/few_rows/activations.cl.mako"/>
<%namespace name="matrix_unit" file="/cores/gemm_gpu/matrix_unit.cl.mako"/>
<%namespace name="fp4" file="/cores/few_rows/fp4.cl.mako"/>
<%! from primlib.cl.cores.few_rows.gpu import DOT_TERMS, NEIGHBOURS %>
<% a, n_size = plan.activations, plan.contraction.n %>
${io.header(f"A work-group: {plan.rows} by {plan.group_columns} outputs. Teams: {plan.team}. Runs: {plan.run} terms.")}
const index_t row_tiles = (m_size + ${plan.rows - 1}) / ${plan.rows};
const index_t first_row = get_group_id(0) % row_tiles * ${plan.rows};
const index_t first_column = get_group_id(0) / row_tiles * ${plan.group_columns};
const index_t member = get_local_id(0), neighbour = member % ${NEIGHBOURS}, teammate = member / ${NEIGHBOURS};
local float parts[${plan.team}][${plan.rows * plan.group_columns}];
% if not a.are_stored:
${prepare_rows(a)}
% endif

// Rows and columns past the end repeat the last.
% for r in range(plan.rows):
const index_t m${r} = min(first_row + ${r}, m_size - 1);
% endfor
% for c in range(plan.columns):
const index_t n${c} = min(first_column + ${c * NEIGHBOURS} + neighbour, (index_t)${n_size - 1});
% endfor
% for r, c in plan.outputs:
float total${r}_${c} = 0;
% endfor
for (index_t run = teammate; run < ${plan.runs}; run += ${plan.team}) {
  % for c in range(plan.columns):
  ${load_run(c)}
  % endfor
  % if plan.unit:
  ${add_levels()}
  % else:
  ${add_floats(a)}
  % endif
}

% for r, c in plan.outputs:
parts[teammate][${r * plan.group_columns + c * NEIGHBOURS} + neighbour] = total${r}_${c};
% endfor
barrier(CLK_LOCAL_MEM_FENCE);
for (index_t output = member; output < ${plan.rows * plan.group_columns}; output += ${plan.group_size}) {
  const index_t m = first_row + output / ${plan.group_columns}, n = first_column + output % ${plan.group_columns};
  float total = 0;
  for (index_t part = 0; part < ${plan.team}; ++part) total += parts[part][output];
  if (m < m_size && n < ${n_size}) {
    ${io.finish(plan.contraction.epilogue, plan.contraction.coordinates, "total")}
  }
}

## The whole work-group takes its rows through the prologue and the dynamic scales, into local memory.
## Reads: first_row, m_size, member. Defines: quads, run_scales and run_sums, or else prepared.
<%def name="prepare_rows(a)">
  ${activations.declare(a)}
  % if plan.unit:
  local int2 quads[${plan.rows}][${(a.vectors + 1) // 2 * 2}] __attribute__((aligned(16)));
  local float run_scales[${plan.rows}][${a.padded_k // plan.run}], run_sums[${plan.rows}][${a.padded_k // plan.run}];
  % else:
  local float4 prepared[${plan.rows}][${plan.staged_quads}];
  % endif
  for (index_t row = 0; row < ${plan.rows}; ++row) {
    const index_t m = min(first_row + row, m_size - 1);
    % if plan.unit:
    ${activations.as_levels(a, plan.weights, plan.run)}
    % else:
    <%activations:as_floats a="${a}">
      prepared[row][vector + vector / 8] = value;
    </%activations:as_floats>
    % endif
  }
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

## Loads the current run of column `c` with one access, and its scale and zero point.
## Reads: run, n<column>. Defines: words<column> or floats<column>, scale<column>, zero<column>.
<%def name="load_run(c)">
  <%
    b, size = plan.contraction.b, plan.run_bytes
    start, words = plan.at_run(b, c), io.vector("uint", size // 4)
  %>
  % if not plan.weights.is_in_words:
  const ${io.real(plan.run)} floats${c} = ${io.load(weights, start + lanes(plan.run), plan.run)};
  % elif io.aligned:
  const ${words} words${c} = ((global const ${words} *)weights)[${start // plan.run}];
  % else:
  const ${words} words${c} = as_${words}(vload${size}(${start // plan.run}, weights));
  % endif
  % if b.scales:
  const float scale${c} = ${io.load(b.scales.tensor, plan.at_run(b.scales, c))};
  % else:
  const float scale${c} = 1;
  % endif
  % if b.zero_points:
  const float zero${c} = ${io.load(b.zero_points.tensor, plan.at_run(b.zero_points, c))};
  % endif
</%def>

## Sums the run as floats, four terms of src at a time.
## Reads: run, m<row>, prepared, what load_run defines, total<row>_<column>. Defines: dot<row>_<column>.
<%def name="add_floats(a)">
  % for r, c in plan.outputs:
  float dot${r}_${c} = 0;
  % endfor
  % for quad in range(plan.run // 4):
  {
    % for r in range(plan.rows):
      % if a.are_stored:
    const float4 values${r} = ${io.load(src, plan.src_quad(r, quad), 4)};
      % else:
    <% vector = var("run") * (plan.run // 4) + quad %>
    const float4 values${r} = prepared[${r}][${vector + vector // 8}];
      % endif
    % endfor
    % for c in range(plan.columns):
      % for lane in range(4):
    const float weight${c}_${lane} = ${as_float(c, 4 * quad + lane)};
        % for r in range(plan.rows):
    dot${r}_${c} = fma(weight${c}_${lane}, values${r}.s${lane}, dot${r}_${c});
        % endfor
      % endfor
    % endfor
  }
  % endfor
  % for r, c in plan.outputs:
  total${r}_${c} = fma(dot${r}_${c}, scale${c}, total${r}_${c});
  % endfor
</%def>

## One weight of column `c` as a float, less its zero point. A GPU converts integers slowly, so an element becomes
## the low bits of the float 2^23, which is then subtracted.
## Reads: floats<column>, or words<column> and zero<column>.
<%def name="as_float(c, term)" filter="trim">
  <%
    bits, (number, place) = plan.weights.bits, divmod(term, plan.weights.terms_in_word)
    word = io.component(f"words{c}", number, plan.run_bytes // 4)
    base = 2**23 + plan.weights.unsigned_excess
    element = f"as_float(({word} >> {bits * place} & {2**bits - 1}) ^ {hex(0x4B000000 + plan.weights.unsigned_excess)})"
  %>
  % if not plan.weights.is_in_words:
  floats${c}.s${term}
  % elif plan.weights.is_fp4:
  ${fp4.as_float(word, place, 1)}
  % elif plan.contraction.b.zero_points:
  ${element} - (${base}.0f + zero${c})
  % else:
  ${element} - ${base}.0f
  % endif
</%def>

## Sums the run with the four-way dot product of bytes.
## Reads: run, quads, run_scales, run_sums, what load_run defines, total<row>_<column>. Defines: dot<row>_<column>.
<%def name="add_levels()">
  <% calls = plan.run // DOT_TERMS %>
  ${matrix_unit.define(plan.unit)}
  % for r, c in plan.outputs:
  int dot${r}_${c} = 0;
  % endfor
  % for call in range(calls):
  {
    % for r in range(plan.rows):
    const uint4 levels${r} = ((local const uint4 *)quads[${r}])[run * ${calls} + ${call}];
    % endfor
    % for c in range(plan.columns):
    ${as_bytes(c, call)}
      % for r in range(plan.rows):
    dot${r}_${c} = multiply_blocks(levels${r}, bytes${c}, dot${r}_${c});
      % endfor
    % endfor
  }
  % endfor
  % for r, c in plan.outputs:
  {
    float sum = dot${r}_${c};
    % if plan.contraction.b.zero_points:
    sum = fma(zero${c} + ${plan.weights.excess}, -run_sums[${r}][run], sum);
    % elif plan.weights.excess:
    sum -= run_sums[${r}][run];
    % endif
    total${r}_${c} = fma(sum, run_scales[${r}][run] * scale${c}, total${r}_${c});
  }
  % endfor
</%def>

## Sixteen weights of column `c` as bytes, in the order of the levels.
## Reads: words<column>, low_nibbles. Defines: bits<column>, bytes<column>.
<%def name="as_bytes(c, call)">
  % if plan.weights.bits == 8:
  const uint4 bytes${c} = words${c} ^ ${plan.weights.flipped_bits};
  % elif plan.weights.is_fp4:
  const uint2 bits${c} = words${c}.s${2 * call}${2 * call + 1};
  const uint4 bytes${c} = ${fp4.as_bytes(f"(uint4)(bits{c}.x, bits{c}.x >> 4, bits{c}.y, bits{c}.y >> 4)", 0, 4)};
  % else:
  const uint2 bits${c} = words${c}.s${2 * call}${2 * call + 1} ^ ${plan.weights.flipped_bits};
  const uint4 bytes${c} = (uint4)(bits${c}.x, bits${c}.x >> 4, bits${c}.y, bits${c}.y >> 4) & (uint)low_nibbles;
  % endif
</%def>
