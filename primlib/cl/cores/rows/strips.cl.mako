## The defs that the two CPU templates of the rows core share. `plan` is a StripKernel.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>
<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>

## Runs the caller's body for each of this thread's tasks, after it has cleared the thread's partial sums.
## Reads: tasks, tasks_per_thread, columns. Defines: thread, task, and what `locate_task` does.
<%def name="each_task()">
  ${affinity.thread()}
  % if plan.schedule.saved_fold:
  ${io.real(plan.width)} saved_terms[${plan.saved_vectors}];
  % endif
  % for name in plan.work.partial_sums:
  for (index_t column = 0; column < columns; ++column) ${name}[thread * columns + column] = 0;
  % endfor
  const index_t first_task = thread * tasks_per_thread;
  for (index_t task = first_task; task < min(first_task + tasks_per_thread, tasks); ++task) {
    ${rows.locate_task()}
    ${caller.body()}
  }
</%def>

## Asks for the cache lines in `prefetches`, which are pairs of a tensor and an offset.
## Reads: row, column, batch_<n>, segment_<n>, next_task_distance.
<%def name="prefetch(prefetches)">
  % for tensor, offset in prefetches:
  ${io.prefetch(tensor, offset)}
  % endfor
</%def>

## Computes a fold's term for the current vector, and saves it if the map needs it.
## Reads: row, column, batch_<n>, segment_<n>, row_<constant>, saved_terms. Defines: term_<fold>.
<%def name="compute_term(fold)">
  const ${io.real(plan.width)} term_${fold.name} = ${plan.term(io, fold)};
  % if fold.name == plan.schedule.saved_fold:
  ${plan.saved_term} = term_${fold.name};
  % endif
</%def>

## Folds one block of columns in registers, up to the C expression `end`. Blocks keep a long sum's rounding error down.
## Reads: block, and what `compute_term` does except column. Defines: block_<fold>.
<%def name="fold_block(fold_pass, end)">
  ${rows.declare_accumulators("block", fold_pass.folds)}
  for (index_t column = block; column < min(block + ${plan.block}, ${end}); column += ${plan.column_lanes}) {
    ${prefetch(plan.prefetches(fold_pass.number))}
    % for fold in fold_pass.folds:
    ${compute_term(fold)}
    ${rows.merge(fold, f"block_{fold.name}", f"term_{fold.name}", plan.width)}
    % endfor
  }
</%def>

## Writes `outputs` over the task's range of `axis`, which is row or column, in whole vectors. The last vector ends with
## the range, and may overlap the one before it. It is computed before any store, since an output may be an input too.
## Reads: <axis>_begin, <axis>_end, and what `write` does except <axis>.
<%def name="write_range(axis, outputs, prefetches=())">
  % if plan.is_aligned:
  for (index_t vector = 0, ${axis} = ${axis}_begin; ${axis} < ${axis}_end; ++vector, ${axis} += ${plan.width}) {
    ${prefetch(prefetches)}
    ${rows.write(outputs, plan.width)}
  }
  % else:
  {
    const index_t last_vector = (${axis}_end - ${axis}_begin - 1) / ${plan.width};
    index_t vector = last_vector;
    index_t ${axis} = ${axis}_end - ${plan.width};
    ${rows.evaluate("last", outputs, plan.width)}
    for (vector = 0, ${axis} = ${axis}_begin; vector < last_vector; ++vector, ${axis} += ${plan.width}) {
      ${prefetch(prefetches)}
      ${rows.write(outputs, plan.width)}
    }
    ${axis} = ${axis}_end - ${plan.width};
    ${rows.store("last", outputs, plan.width)}
  }
  % endif
</%def>
