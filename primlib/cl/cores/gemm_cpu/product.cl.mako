## A product of two matrices, a tile of registers at a time.
## A work-item is a thread. For each chunk of the depth, it runs each strip of its tiles across its panels.
<%! from primlib.cl.cores.gemm_cpu.blocking import LINE, SQUARE %>
<%! from primlib.cl.cores.gemm_cpu.problem import MAX_ZERO_POINT %>
<%namespace name="arithmetic" file="/cores/gemm_cpu/arithmetic.cl.mako"/>
<%namespace name="finish" file="/cores/gemm_cpu/finish.cl.mako"/>
<%namespace name="pack" file="/cores/gemm_cpu/pack.cl.mako"/>
<%namespace name="prefetch" file="/cores/gemm_cpu/prefetch.cl.mako"/>
<%namespace name="registers" file="/cores/gemm_cpu/tile.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%
  tile, block, sums, how = plan.tile, plan.block, plan.sums, plan.problem.arithmetic
  total, aligned = io.vector(how.total, tile.lanes), "__attribute__((aligned(64)))"
  spaces = ["global" if in_place else "private" for in_place in (plan.left == "in place", plan.right_pitch)]
  pointers = ["right", *["ahead", "stride"] * bool(plan.fetches), *(f"next{i}" for i in range(plan.steps.next_rows))]
  pointers += plan.steps.pointers(tile.rows)
%>

<%def name="chunk_start(operand, **at)">\
${io.pointer(operand.tensor.name, operand.offset.substitute(k=var("first_k"), **at))}\
</%def>

## Rows past the end repeat the last one, and are not stored.
<%def name="point_at_rows(tile, word)">
  % for r in range(1 if plan.row_offsets else tile.rows):
  const index_t row${r} = ${f"min(tile * {tile.rows} + {r}, rows - 1)" if plan.is_ragged else f"tile * {tile.rows} + {r}"};
    % if plan.left == "in place":
  global const float *left${r} = ${chunk_start(plan.sums.a, m=var(f"row{r}"))};
    % elif plan.left == "squares":
  const float *left${r} = left_block[row${r} / ${SQUARE} - first_vector] + row${r} % ${SQUARE};
    % else:
  const ${word} *left${r} = left_block[row${r} - first_row];
    % endif
  % endfor
</%def>

## The tile's integers have no room for a zero point far outside a byte's range. Such sums are taken plainly.
<%def name="widely(tile, how, sums)">
  if (${" || ".join(f"abs(*{zero.name}) > {MAX_ZERO_POINT}" for zero in plan.problem.wide_zero_points)}) {
    for (index_t m = first_tile * ${tile.rows}; m < min(end_tile * ${tile.rows}, rows); ++m)
    for (index_t n = first_panel * ${tile.width}; n < min((first_panel + panels) * ${tile.width}, (index_t)${sums.n}); ++n) {
      long sum = 0;
      #pragma clang loop vectorize(disable)  // Intel's compiler crashes in the attempt
      for (index_t k = 0; k < all_terms; ++k)
      sum += ${arithmetic.terms(how, sums.a, 1, "long")} * ${arithmetic.terms(how, sums.b, 1, "long")};
      ${io.finish_integers(sums.epilogue, sums.coordinates, "sum")}
    }
    return;
  }
</%def>

${io.define("fetch", capture(prefetch.function).strip())}
${io.define("multiply", capture(registers.function, tile, *spaces, fetches=plan.fetches, steps=plan.steps).strip())}
% if plan.is_open:
const index_t batch = get_group_id(2) / slices, slice = get_group_id(2) % slices;
const ulong granules = (all_terms + ${block.granule - 1}) / ${block.granule};
const index_t begin_k = slice * granules / slices * ${block.granule};
const index_t end_k = min((index_t)((slice + 1) * granules / slices * ${block.granule}), all_terms);
% else:
const index_t batch = get_group_id(2), all_terms = ${sums.k}, begin_k = 0, end_k = all_terms;
% endif
const index_t tiles = (rows + ${tile.rows - 1}) / ${tile.rows};
% if plan.panels == 1:
const index_t first_panel = 0, panels = 1;
% else:
${shares.of("panel", plan.panels)}
const index_t panels = end_panel - first_panel;
% endif
${shares.of("tile", "tiles", 1)}
% if plan.problem.wide_zero_points:
${widely(tile, how, sums)}
% endif
const index_t share = (${block.depth - 1} + end_tile - first_tile) / (end_tile - first_tile);
% if plan.left == "squares":
float left_block[${tile.rows}][${plan.words * SQUARE + LINE}] ${aligned};
% elif plan.left == "rows":
${how.word} left_block[${plan.strip * tile.rows}][${plan.words * (1 + plan.skips) + LINE}] ${aligned};
% endif
% if not plan.right_pitch:
${how.word} right_block[${block.panels}][${plan.words * tile.width + LINE}] ${aligned};
% endif
% if block.tiles:
${total} partial_sums[${block.panels}][${block.tiles * tile.size}] ${aligned};
% endif
for (index_t first_k = begin_k; first_k < end_k; ) {
  <% left = f"min({block.period} - first_k % {block.period}, end_k - first_k)" if block.period else "end_k - first_k" %>
  const index_t depth = min((index_t)${block.depth}, ${left}), steps = (depth + ${how.group - 1}) / ${how.group};
  const bool is_last = first_k + depth == end_k;
  % if not plan.right_pitch:
  ${pack.right(plan)}
  % endif
  for (index_t strip = first_tile; strip < end_tile; ) {
    const index_t end_strip = ${f"min(strip - strip % {plan.strip} + {plan.strip}, end_tile)" if plan.strip > 1 else "strip + 1"};
    const index_t first_row = strip * ${tile.rows}, end_row = min(end_strip * ${tile.rows}, rows);
    % if plan.left != "in place":
    ${(pack.left_by_rows if plan.left == "rows" else pack.left_by_squares)(plan)}
    % endif
    for (index_t p = 0, panel = first_panel; p < panels; ++p, ++panel) {
      % if plan.right_pitch:
      global const float *right = ${chunk_start(sums.b, n=var("panel") * tile.width)};
      % else:
      const ${how.word} *right = right_block[p];
      % endif
      % if block.tiles:
      ${total} *sums = partial_sums[p] + (strip - first_tile) * ${tile.size};
      % else:
      ${total} sums[${plan.strip * tile.size}];
      % endif
      ${"for (index_t tile = strip; tile < end_strip; ++tile) {" if plan.strip > 1 else "{ const index_t tile = strip;"}
        ${total} *tile_sums = sums + (tile - strip) * ${tile.size};
        ${point_at_rows(tile, how.word)}
        ${prefetch.right(plan)}
        ${prefetch.left(plan)}
        if (is_last) {
          ${prefetch.output(plan)}
        }
        multiply(tile_sums, first_k > begin_k, steps / ${block.unit if plan.left == "in place" else 1}, ${", ".join(pointers)});
      }
      if (is_last) {
        ${(finish.by_columns if plan.output_run else finish.by_rows)(plan)}
      }
    }
    strip = end_strip;
  }
  first_k += depth;
}
