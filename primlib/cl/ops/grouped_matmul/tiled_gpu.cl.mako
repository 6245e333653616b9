## A work-group finds the group of its tile, and multiplies slabs of both factors in local memory.
<%namespace name="compute" file="/cores/arithmetic.cl.mako"/>
<%namespace name="groups" file="/ops/grouped_matmul/groups.cl.mako"/>
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%
  product = plan.product
  arithmetic = product.arithmetic
  own_rows, own_columns = plan.rows // plan.down, plan.columns // plan.across
%>
${io.header(f"Tile: {plan.rows} by {plan.columns}, of which a work-item has {own_rows} by {own_columns}.")}
// The extra element spreads a slab's columns over the banks.
local ${arithmetic.word} a_slab[${plan.depth}][${plan.rows + 1}], b_slab[${plan.depth}][${plan.columns + 1}];
const index_t member = get_local_id(0);
const index_t own_row = member / ${plan.across}, own_column = member % ${plan.across};
const index_t tile_n = get_group_id(0) % ${plan.column_tiles} * ${plan.columns};

index_t tile = get_group_id(0) / ${plan.column_tiles};  // among the rows of tiles that the groups from `group` on have
${groups.begin(product)}
index_t group = 0;
for (;; ++group) {
  ${groups.advance(product)}
  const index_t tiles = (end_m - first_m + ${plan.rows - 1}) / ${plan.rows};
  if (tile < tiles || group + 1 == group_count) break;
  tile -= tiles;
}
const index_t tile_m = first_m + min(tile, m_size / ${plan.rows} + 1) * ${plan.rows};
const index_t end_slabs = tile_m < end_m ? end_k : first_k;

${arithmetic.accumulator} sums[${own_rows}][${own_columns}] = {{0}};
for (index_t slab_k = first_k; slab_k < end_slabs; slab_k += ${plan.depth}) {
  ${load_slab("a_slab", product.a, "m", plan.rows, "end_m")}
  ${load_slab("b_slab", product.b, "n", plan.columns, product.columns)}
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t step = 0; step < ${plan.depth}; ++step) {
    ${walk.unrolled("i", own_rows)} {
      const ${arithmetic.word} a = a_slab[step][own_row + i * ${plan.down}];
      ${walk.unrolled("j", own_columns)} {
        const ${arithmetic.word} b = b_slab[step][own_column + j * ${plan.across}];
        sums[i][j] = ${compute.step(arithmetic, "sums[i][j]", "a", "b")};
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}
${walk.unrolled("i", own_rows)} {
  ${walk.unrolled("j", own_columns)} {
    const index_t m = tile_m + own_row + i * ${plan.down}, n = tile_n + own_column + j * ${plan.across};
    if (m < end_m && n < ${product.columns}) {
      ${compute.finish(arithmetic, product.epilogue, product.coordinates(var("n")), "sums[i][j]")}
    }
  }
}

## Fills a slab of `count` rows or columns, with zeros past the group's `end` along `axis` and past its end along K.
## Reads: member, group, slab_k, end_k, tile_m, tile_n, the array that `slab` names.
<%def name="load_slab(slab, factor, axis, count, end)">
  for (index_t turn = 0; turn < ${count * plan.depth // plan.work_items}; ++turn) {
    const index_t element = turn * ${plan.work_items} + member;
    % if plan.runs_along_k(factor):
    const index_t step = element % ${plan.depth}, place = element / ${plan.depth};
    % else:
    const index_t step = element / ${count}, place = element % ${count};
    % endif
    const index_t k = slab_k + step, ${axis} = tile_${axis} + place;
    ${slab}[step][place] = k < end_k && ${axis} < ${end} ? ${compute.terms(plan.product.arithmetic, factor)} : 0;
  }
</%def>
