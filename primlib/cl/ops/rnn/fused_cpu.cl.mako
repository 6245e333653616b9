## The steps of a recurrent layer. A work-item is a thread, which takes some rows and some panels of channels.
<%!
  from primlib.cl.cores.gemm_cpu.blocking import LINE
  from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL
  from primlib.cl.ops.rnn.recurrence import SUMS
%>
<%namespace name="micro_kernel" file="/cores/gemm_cpu/micro_kernel.cl.mako"/>
<%namespace name="shares" file="/cores/threads/shares.cl.mako"/>
<%namespace name="statements" file="/ops/rnn/statements.cl.mako"/>
${shares.of("own_row", "batch_size", 1)}
for (index_t phase = first_phase; phase < first_phase + phases; ++phase) {
  % if plan.is_backward:
  const index_t time_step = sequence_length - 1 - phase / ${len(plan.stages)};
  % else:
  const index_t time_step = phase / ${len(plan.stages)};
  % endif
  % for fused in plan.stages:
  if (phase % ${len(plan.stages)} == ${loop.index}) {
    ${run_stage(fused)}
  }
  % endfor
}

## One stage, in blocks of rows by one panel of every gate.
## Reads: first_own_row, end_own_row, time_step. Defines: first_panel, end_panel.
<%def name="run_stage(fused)">
  % for kernel in fused.kernels:
  ${micro_kernel.define(kernel)}
  % endfor
  ${shares.of("panel", fused.panels)}
  for (index_t first_row = first_own_row; first_row < end_own_row; first_row += ${fused.block_rows}) {
    const index_t rows = min(end_own_row - first_row, (index_t)${fused.block_rows});
    for (index_t turn = first_panel; turn < end_panel; ++turn) {
      // Every other step takes the panels backwards, and so starts with those that are still in cache.
      const index_t own_panel = time_step % 2 ? first_panel + end_panel - 1 - turn : turn;
      % if fused.products:
      const index_t next_panel = turn + 1 == end_panel ? own_panel : time_step % 2 ? own_panel - 1 : own_panel + 1;
      ${fused.tile.type} sums[${fused.stage.gates}][${fused.block_rows * fused.tile.vectors}];
        % for product in fused.products:
      ${multiply(fused, product, loop.index)}
        % endfor
      % endif
      ${finish(fused)}
    }
  }
</%def>

## Adds the product of this number to the sums of each gate.
## Reads: first_row, rows, own_panel, next_panel, time_step, sums.
<%def name="multiply(fused, product, number)">
  <%
    tile, gates, weights = fused.tile, fused.stage.gates, product.panel
    prefetches = fused.kernels[-1].b_prefetches
    own = weights.offset.substitute(panel=var("own_panel"))
    following = weights.offset.substitute(panel=var("following_panel"), gate=var("following_gate"))
  %>
  for (index_t gate = 0; gate < ${gates}; ++gate) {
    const index_t following_gate = (gate + 1) % ${gates}, following_panel = following_gate ? own_panel : next_panel;
    // The tiles share out the prefetch of the next block of weights.
    const index_t tiles = (rows + ${tile.mr - 1}) / ${tile.mr};
    const size_t b_next_stride = min((index_t)${4 * LINE}, ${4 * UNROLL * tile.nr // prefetches} / tiles);
    for (index_t first_k = 0; first_k < ${product.terms}; first_k += ${product.kc}) {
      const index_t steps = min(${product.terms} - first_k, (index_t)${product.kc});
      global const float *b_panel = ${io.pointer(weights.tensor.name, own + var("first_k") * tile.nr)};
      global const float *next_block = b_panel + steps * ${tile.nr};
      if (first_k + steps == ${product.terms}) next_block = ${io.pointer(weights.tensor.name, following)};
      for (index_t done = 0; done < rows; done += ${tile.mr}) {
        global const char *b_next = (global const char *)next_block;
        b_next += done / ${tile.mr} * (steps / ${UNROLL} * ${prefetches}) * b_next_stride;
        ${multiply_tile(fused, product, number)}
      }
    }
  }
</%def>

## Calls the shortest micro-kernel that has the tile's rows. Rows past the end repeat the last one.
## Reads: first_row, rows, done, gate, first_k, steps, b_panel, b_next, b_next_stride, sums.
## Defines: row<i>, a_row<i>, tile_sums, resume.
<%def name="multiply_tile(fused, product, number)">
  % for i in range(fused.tile.mr):
  <% offset = product.a.offset.substitute(row=var(f"row{i}")) %>
  const index_t row${i} = first_row + min(done + ${i}, rows - 1);
  global const float *a_row${i} = ${io.pointer(product.a.tensor.name, offset)};
  % endfor
  ${fused.tile.type} *tile_sums = sums[gate] + done * ${fused.tile.vectors};
  % if number:
  const bool resume = true;
  % else:
  const bool resume = first_k > 0;
  % endif
  % for kernel in fused.kernels[:-1]:
  if (rows - done <= ${kernel.tile.mr}) ${kernel.name}(tile_sums, resume, steps, ${", ".join(kernel.arguments)});
  else
  % endfor
  ${fused.kernels[-1].name}(tile_sums, resume, steps, ${", ".join(fused.kernels[-1].arguments)});
</%def>

## Runs the stage's statements on the block, in vectors and then on the channels that are left over.
## Reads: first_row, rows, own_panel, time_step, sums.
<%def name="finish(fused)">
  <%
    tile, stage = fused.tile, fused.stage
    vectors, rest = divmod(stage.channels, tile.lanes)
  %>
  for (index_t done = 0, row = first_row; done < rows; ++done, ++row) {
    % if vectors:
    #pragma unroll 1
    for (index_t v = 0; v < min(${vectors} - own_panel * ${tile.vectors}, (index_t)${tile.vectors}); ++v) {
      const index_t vector = own_panel * ${tile.vectors} + v;
      % for gate in range(stage.gates):
      const ${tile.type} ${SUMS[gate].text} = sums[${gate}][done * ${tile.vectors} + v];
      % endfor
      ${statements.run(stage.body, var("vector") * tile.lanes + lanes(tile.lanes), tile.lanes)}
    }
    % endif
    % if rest:
    if (own_panel == ${fused.panels - 1})
    #pragma unroll 1
    for (index_t channel = ${vectors * tile.lanes}; channel < ${stage.channels}; ++channel) {
      % for gate in range(stage.gates):
      const float ${SUMS[gate].text} = ((float *)sums[${gate}])[done * ${tile.nr} + channel % ${tile.nr}];
      % endfor
      ${statements.run(stage.body, var("channel"), 1)}
    }
    % endif
  }
</%def>
