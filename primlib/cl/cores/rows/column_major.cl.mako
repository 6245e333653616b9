## A thread takes one strip of neighbouring rows after another, with a row in each lane of a few vectors.
## It folds the strip in one or more passes, and then writes the strip's outputs.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>
<%namespace name="strips" file="/cores/rows/strips.cl.mako"/>

## Runs the caller's body for each vector of rows. The last one ends with the strip, and may overlap the one before it.
## Reads: vectors, row_begin, row_end. Defines: vector, row.
<%def name="each_vector()">
  for (index_t vector = 0; vector < vectors; ++vector) {
    const index_t row = min(row_begin + vector * ${plan.width}, row_end - ${plan.width});
    ${caller.body()}
  }
</%def>

## Computes what is constant in a row, for all the rows of the strip.
## Reads: vectors, row_begin, row_end, row_<fold>. Defines: row_<constant>, an array.
<%def name="compute_constants(constants)">
  % if constants:
  % for name in constants:
  ${io.real(plan.width)} row_${name}[${plan.most_vectors}];
  % endfor
  <%self:each_vector>
    % for name, formula in constants.items():
    row_${name}[vector] = ${plan.evaluate(io, name, formula, plan.width)};
    % endfor
  </%self:each_vector>
  % endif
</%def>

## Declares two accumulators for each row. Blocks are short, so some are merged in `recent` before they join the rest.
## Reads: vectors. Defines: row_<fold> and recent_<fold>, both arrays.
<%def name="declare_accumulators(fold)">
  ${io.real(plan.width)} row_${fold.name}[${plan.most_vectors}], recent_${fold.name}[${plan.most_vectors}];
  for (index_t vector = 0; vector < vectors; ++vector) {
    row_${fold.name}[vector] = recent_${fold.name}[vector] = ${rows.identity(fold)};
  }
</%def>

## Merges the recent blocks into the rows' results, and starts afresh.
## Reads: vectors, row_<fold>, recent_<fold>.
<%def name="merge_recent(folds)">
  for (index_t vector = 0; vector < vectors; ++vector) {
    % for fold in folds:
    ${rows.merge(fold, f"row_{fold.name}[vector]", f"recent_{fold.name}[vector]", plan.width)}
    recent_${fold.name}[vector] = ${rows.identity(fold)};
    % endfor
  }
</%def>

## Gives each subrow the result of the whole row that it belongs to.
## Reads: rows, row_<fold>.
<%def name="merge_subrows(fold)">
  for (index_t first = 0; first < rows; first += ${plan.layout.subrows}) {
    real *results = (real *)row_${fold.name} + first;
    for (index_t subrow = 1; subrow < ${plan.layout.subrows}; ++subrow) {
      ${rows.merge(fold, "results[0]", "results[subrow]", 1)}
    }
    for (index_t subrow = 1; subrow < ${plan.layout.subrows}; ++subrow) results[subrow] = results[0];
  }
</%def>

## Makes one pass over the strip.
## Reads: vectors, row_begin, row_end, and what `locate_task` defines. Defines: row_<constant>, row_<fold>.
<%def name="fold_strip(fold_pass)">
  // ${fold_pass.title}
  ${compute_constants(fold_pass.constants)}
  % for fold in fold_pass.folds:
  ${declare_accumulators(fold)}
  % endfor
  <%rows:each_segment>
    for (index_t block = column_begin; block < column_end; block += ${plan.block}) {
      <%self:each_vector>
        ${strips.fold_block(fold_pass, "column_end")}
        % for fold in fold_pass.folds:
        ${rows.merge(fold, f"recent_{fold.name}[vector]", f"block_{fold.name}", plan.width)}
        % endfor
      </%self:each_vector>
      // Every ${plan.recent_blocks} blocks, and after the last, the recent blocks join the rest.
      if (block / ${plan.block} % ${plan.recent_blocks} != 0 && block + ${plan.block} < column_end) continue;
      ${merge_recent(fold_pass.folds)}
    }
  </%rows:each_segment>
  % if plan.merges_subrows:
  % for fold in fold_pass.folds:
  ${merge_subrows(fold)}
  % endfor
  % endif
</%def>

<%block filter="io.header">
  Strips of up to ${plan.most_vectors} vectors of ${plan.width} rows, folded in blocks of ${plan.block} columns.
</%block>
<%strips:each_task>
  % if plan.is_one_vector:
  const index_t row_begin = 0, row_end = ${plan.width};
  % else:
  ${rows.chunk_range("row")}
  % endif
  const index_t vectors = (row_end - row_begin - 1) / ${plan.width} + 1;
  % for fold_pass in plan.schedule.passes:
  ${fold_strip(fold_pass)}
  % endfor
  // The outputs.
  % if plan.work.per_row:
  ${strips.write_range("row", plan.work.per_row)}
  % endif
  % if plan.work.per_element:
  ${compute_constants(plan.schedule.map_constants)}
  <%rows:each_segment>
    for (index_t column = column_begin; column < column_end; ++column)
    ${strips.write_range("row", plan.schedule.map_outputs, plan.map_prefetches)}
  </%rows:each_segment>
  % endif
</%strips:each_task>
