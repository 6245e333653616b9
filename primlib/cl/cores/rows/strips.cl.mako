## The defs that the two CPU templates of the rows core share. `plan` is a StripKernel.
<%namespace name="rows" file="/cores/rows/common.cl.mako"/>
<%namespace name="affinity" file="/cores/threads/affinity.cl.mako"/>

## Runs the caller's body for each of this thread's tasks, after it has cleared the thread's partial sums.
## Reads: tasks, tasks_per_thread, columns. Defines: thread, task, end_task, and what `locate_task` does.
<%def name="each_task()">
  ${affinity.thread()}
  % if plan.schedule.saved_fold:
  ${io.real(plan.width)} saved_terms[${plan.saved_vectors}];
  % endif
  % for name in plan.work.partial_sums:
  for (index_t column = 0; column < columns; ++column) ${name}[thread * columns + column] = 0;
  % endfor
  const index_t first_task = thread * tasks_per_thread;
  const index_t end_task = min(first_task + tasks_per_thread, tasks);
  % if plan.fixed_columns:
  ## These rows are so short that finding each by a division would count.
  for (index_t task = first_task; task < end_task;) {
    ${rows.locate_task()}
    const index_t first_row = row, end_row = min(rows, row + (end_task - task));
    task += end_row - first_row;
    for (index_t row = first_row; row < end_row; ++row) {
      ${caller.body()}
    }
  }
  % else:
  for (index_t task = first_task; task < end_task; ++task) {
    ${rows.locate_task()}
    ${caller.body()}
  }
  % endif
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
  % if plan.unrolls_blocks:
  if (block + ${plan.block} <= ${end}) {
    #pragma unroll
    for (index_t in_block = 0; in_block < ${plan.block}; ++in_block) {
      const index_t column = block + in_block;
      ${fold_vector(fold_pass)}
    }
  } else
  % endif
  for (index_t column = block; column < min(block + ${plan.block}, ${end}); column += ${plan.column_lanes}) {
    ${fold_vector(fold_pass)}
  }
</%def>

## Merges the terms of the current vector into the block's accumulators.
## Reads: block_<fold>, and what `compute_term` does. Defines: term_<fold>.
<%def name="fold_vector(fold_pass)">
  ${prefetch(plan.prefetches(fold_pass.number))}
  % for fold in fold_pass.folds:
  ${compute_term(fold)}
  ${rows.merge(fold, f"block_{fold.name}", f"term_{fold.name}", plan.width)}
  % endfor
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
