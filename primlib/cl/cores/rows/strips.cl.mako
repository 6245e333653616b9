## A thread takes `batch` units of rows. It folds each row, in as many passes as the folds need, and then maps it.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>
<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>

## A range is covered by whole vectors: the last one ends with the range, and may overlap the one before it.

<%def name="each_column()">
  for (index_t slot = 0; slot < slots; ++slot) {
    const index_t column = min(column_begin + slot * ${plan.width}, column_end - ${plan.width});
    ${caller.body()}
  }
</%def>

<%def name="define(values)">
  % if plan.space.across and values:
  ${io.real(plan.width)} ${", ".join(f"row_{name}[{plan.capacity}]" for name in values)};
  <%self:each_column>
    % for name, formula in values.items():
    row_${name}[slot] = ${plan.value(io, formula, plan.width)};
    % endfor
  </%self:each_column>
  % else:
  ${rows.compute(values, 1, "row")}
  % endif
</%def>

<%def name="term(fold)">\
<% value = plan.value(io, fold.term, plan.width) %>\
${f"({plan.stash} = {value})" if fold.name == plan.schedule.stashed else value}\
</%def>

<%def name="prefetch(folds)">
  % for tensor, offset in plan.prefetches(folds):
  ${io.prefetch(tensor, offset)}
  % endfor
</%def>

## Both folds merge blocks of terms in registers first, which also keeps the rounding error of a long sum down.
<%def name="block(folds, end, stride)">
  % for fold in folds:
  ${io.real(plan.width)} block_${fold.name} = ${rows.identity(fold, plan.width)};
  % endfor
  for (index_t step = first; step < min(first + ${plan.block}, ${end}); step += ${stride}) {
    ${prefetch(folds)}
    % for fold in folds:
    ${rows.merge(fold, f"block_{fold.name}", capture(term, fold), plan.width)}
    % endfor
  }
  % for fold in folds:
  <% total = f"recent_{fold.name}[slot]" if plan.space.across else f"lanes_{fold.name}" %>
  ${rows.merge(fold, total, f"block_{fold.name}", plan.width)}
  % endfor
</%def>

## Blocks are short here, so they meet in `recent_<name>` before they join the rest.
<%def name="fold_across(folds)">
  % for fold in folds:
  ${io.real(plan.width)} row_${fold.name}[${plan.capacity}], recent_${fold.name}[${plan.capacity}];
  for (index_t slot = 0; slot < slots; ++slot) row_${fold.name}[slot] = recent_${fold.name}[slot] = ${rows.identity(fold, plan.width)};
  % endfor
  <%rows:each_run>
    for (index_t first = step_begin; first < step_end; first += ${plan.block}) {
      <%self:each_column>${block(folds, "step_end", 1)}</%self:each_column>
      if (first / ${plan.block} % ${plan.recent} != 0 && first + ${plan.block} < step_end) continue;
      for (index_t slot = 0; slot < slots; ++slot) {
        % for fold in folds:
        ${rows.merge(fold, f"row_{fold.name}[slot]", f"recent_{fold.name}[slot]", plan.width)}
        recent_${fold.name}[slot] = ${rows.identity(fold, plan.width)};
        % endfor
      }
    }
  </%rows:each_run>
  % for fold in folds if plan.space.spread > 1 and not plan.parts else ():
  ${merge_columns(fold)}
  % endfor
</%def>

## Gives each column of a row the value of them all.
<%def name="merge_columns(fold)">
  for (index_t first = 0; first < columns; first += ${plan.space.spread}) {
    real *own = (real *)row_${fold.name} + first;
    for (index_t other = 1; other < ${plan.space.spread}; ++other) ${rows.merge(fold, "own[0]", "own[other]", 1)}
    for (index_t other = 1; other < ${plan.space.spread}; ++other) own[other] = own[0];
  }
</%def>

<%def name="fold_along(folds)">
  % for fold in folds:
  ${io.real(plan.width)} lanes_${fold.name} = ${rows.identity(fold, plan.width)};
  % endfor
  <%rows:each_run>
    const index_t last = step_end - ${plan.width};
    for (index_t first = step_begin; first < last; first += ${plan.block}) {
      ${block(folds, "last", plan.width)}
    }
    const index_t step = last, overlap = (step_begin - step_end) % ${plan.width};
    const ${io.real(plan.width)} lane = (${io.real(plan.width)})(${", ".join(map(io.literal, range(plan.width)))});
    % for fold in folds:
    <% masked = f"lane < (real)overlap ? {capture(rows.identity, fold, plan.width)} : {capture(term, fold)}" %>
    ${rows.merge(fold, f"lanes_{fold.name}", masked, plan.width)}
    % endfor
  </%rows:each_run>
  % for fold in folds:
  ${rows.merge_lanes(fold)}
  % endfor
</%def>

<%def name="visit(outputs)">
  ${prefetch(()) if outputs is plan.schedule.per_element else ""}
  ${rows.write(outputs, plan.width)}
</%def>

## Writes the range of the variable `name`. A last vector that may overlap is computed first, ahead of any store.
<%def name="sweep(name, outputs)">
  % if plan.is_aligned:
  for (index_t slot = 0, ${name} = ${name}_begin; ${name} < ${name}_end; ++slot, ${name} += ${plan.width}) {
    ${visit(outputs)}
  }
  % else:
  {
    const index_t last = (${name}_end - ${name}_begin - 1) / ${plan.width};
    index_t slot = last, ${name} = ${name}_end - ${plan.width};
    ${rows.compute(outputs, plan.width, "last")}
    for (slot = 0, ${name} = ${name}_begin; slot < last; ++slot, ${name} += ${plan.width}) {
      ${visit(outputs)}
    }
    ${name} = ${name}_end - ${plan.width};
    ${rows.store(outputs, plan.width, "last")}
  }
  % endif
</%def>

${affinity.thread()}
const index_t item = thread;
% if plan.schedule.stashed:
${io.real(plan.width)} stash[${plan.stash_size}];
% endif
% for name in plan.work.tallies:
for (index_t step = 0; step < steps; ++step) ${name}[item * steps + step] = 0;
% endfor
for (index_t unit = item * batch; unit < min(item * batch + batch, units); ++unit) {
  % if plan.space.across:
  ${rows.locate("column_piece", "column_pieces")}
  ${rows.piece("column")}
  const index_t slots = (column_end - column_begin - 1) / ${plan.width} + 1;
  % else:
  ${rows.locate("column", "columns")}
  % endif
  % for each in plan.schedule.passes:
  // The ${' and '.join(fold.name for fold in each.folds)} of each row.
  ${define(each.values)}
  ${(fold_across if plan.space.across else fold_along)(each.folds)}
  % endfor
  // The outputs.
  % if plan.work.per_row:
  ${sweep("column", plan.work.per_row) if plan.space.across else rows.write(plan.work.per_row, 1)}
  % endif
  % if plan.work.per_element:
  ${define(plan.schedule.values)}
  <%rows:each_run>
    % if plan.space.across:
    for (index_t step = step_begin; step < step_end; ++step)
    % endif
    ${sweep("column" if plan.space.across else "step", plan.schedule.per_element)}
  </%rows:each_run>
  % endif
}
