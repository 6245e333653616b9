## A thread takes one row after another. It folds the row in one or more passes, and then writes the row's outputs.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>
<%namespace name="strips" file="/cores/rows/strips.cl.mako"/>

## Folds the vector that ends a segment, without the lanes in which it overlaps the vector before it.
## Reads: last_column, column_begin, column_end, lanes_<fold>. Defines: column, term_<fold>.
<%def name="fold_last_vector(folds)">
  const index_t column = last_column;
  % if plan.width > 1:
  const index_t overlap = (column_begin - column_end) % ${plan.width};
  const ${io.real(plan.width)} lane = ${plan.lane_numbers(io)};
  % endif
  % for fold in folds:
  ${strips.compute_term(fold)}
  % if plan.width > 1:
  const ${io.real(plan.width)} masked_${fold.name} = lane < (real)overlap ? ${rows.identity(fold)} : term_${fold.name};
  ${rows.merge(fold, f"lanes_{fold.name}", f"masked_{fold.name}", plan.width)}
  % else:
  ${rows.merge(fold, f"lanes_{fold.name}", f"term_{fold.name}", plan.width)}
  % endif
  % endfor
</%def>

## Makes one pass over the row.
## Reads: what `locate_task` defines. Defines: row_<constant>, row_<fold>.
<%def name="fold_row(fold_pass)">
  // ${fold_pass.title}
  ${rows.evaluate("row", fold_pass.constants, 1)}
  ${rows.declare_accumulators("lanes", fold_pass.folds)}
  <%rows:each_segment>
    const index_t last_column = column_end - ${plan.width};
    for (index_t block = column_begin; block < last_column; block += ${plan.block}) {
      ${strips.fold_block(fold_pass, "last_column")}
      % for fold in fold_pass.folds:
      ${rows.merge(fold, f"lanes_{fold.name}", f"block_{fold.name}", plan.width)}
      % endfor
    }
    ${fold_last_vector(fold_pass.folds)}
    % if plan.fixed_columns:
    ${strips.prefetch(plan.prefetches(fold_pass.number))}
    % endif
  </%rows:each_segment>
  % for fold in fold_pass.folds:
  ${rows.merge_lanes(fold)}
  % endfor
</%def>

<%block filter="io.header">
  Vectors of ${plan.width} columns, folded in blocks of ${plan.block} columns.
</%block>
<%strips:each_task>
  % for fold_pass in plan.schedule.passes:
  ${fold_row(fold_pass)}
  % endfor
  // The outputs.
  ${rows.write(plan.work.per_row, 1)}
  % if plan.work.per_element:
  ${rows.evaluate("row", plan.schedule.map_constants, 1)}
  <%rows:each_segment>
    ${strips.write_range("column", plan.schedule.map_outputs, plan.map_prefetches)}
  </%rows:each_segment>
  % endif
</%strips:each_task>
