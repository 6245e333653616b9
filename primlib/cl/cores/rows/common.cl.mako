## The defs that every template of the rows core uses. `plan` is a RowKernel.

## Declares an index for each name in `digits`.
## Reads: the number that they are digits of, and the sizes of its axes. Defines: the names in `digits`.
<%def name="declare_digits(digits)">
  % for name, value in digits.items():
  const index_t ${name} = ${value};
  % endfor
</%def>

## Finds the range of one chunk of a Partition. `axis` is row, segment or column.
## Reads: <axis>s, <axis>_chunk, <axis>_chunks, <axis>_chunk_size. Defines: <axis>_begin, <axis>_end.
<%def name="chunk_range(axis)">
  const index_t ${axis}_begin = ${axis}_chunk * ${axis}_chunk_size;
  const index_t ${axis}_end = ${axis}_chunk + 1 == ${axis}_chunks ? ${axis}s : ${axis}_begin + ${axis}_chunk_size;
</%def>

## Finds the rows of a task, and the segments and columns that it covers.
## Reads: task. Defines: row or row_chunk, batch_<n>, part, segment_begin, segment_end, column_begin, column_end.
<%def name="locate_task()">
  ${declare_digits(plan.task_digits)}
  % if plan.split:
  ${chunk_range("segment")}
  ${chunk_range("column")}
  % else:
  % if plan.fixed_segments:
  const index_t segment_begin = 0, segment_end = ${plan.fixed_segments};
  % elif plan.segment_axes:
  const index_t segment_begin = 0, segment_end = segments;
  % endif
  % if plan.fixed_columns:
  const index_t column_begin = 0, column_end = ${plan.fixed_columns};
  % else:
  const index_t column_begin = 0, column_end = columns;
  % endif
  % endif
</%def>

## Runs the caller's body for each segment of the task.
## Reads: segment_begin, segment_end. Defines: segment_<n>.
<%def name="each_segment()">
  % if plan.fixed_segments:
  #pragma unroll
  % endif
  % if plan.segment_axes:
  for (index_t segment = segment_begin; segment < segment_end; ++segment)
  % endif
  {
    ${declare_digits(plan.segment_digits)}
    ${caller.body()}
  }
</%def>

## Prints a vector of the value that a fold starts from.
## Reads: nothing.
<%def name="identity(fold)">(${io.real(plan.width)})(${io.literal(fold.identity)})</%def>

## Declares a vector accumulator for each fold.
## Reads: nothing. Defines: <prefix>_<fold>.
<%def name="declare_accumulators(prefix, folds)">
  % for fold in folds:
  ${io.real(plan.width)} ${prefix}_${fold.name} = ${identity(fold)};
  % endfor
</%def>

## Merges `value` into `accumulator`. Both are C expressions of `width` lanes.
## Reads: nothing.
<%def name="merge(fold, accumulator, value, width)">
  ${accumulator} = ${io.apply(f"merge_{fold.kind}", fold.merge, width, a=accumulator, b=value)};
</%def>

## Merges the lanes of an accumulator that belong to one row, by halving the vector again and again.
## Reads: lanes_<fold>. Defines: row_<fold>.
<%def name="merge_lanes(fold)">
  <% whole = f"lanes_{fold.name}" %>
  % for width in plan.halved_widths:
  <% half = f"lanes{width}_{fold.name}" %>
  ${io.real(width)} ${half} = ${plan.lanes_of(io, whole, 0, width)};
  ${merge(fold, half, plan.lanes_of(io, whole, width, width), width)}
  <% whole = half %>
  % endfor
  ${io.real(plan.row_lanes)} row_${fold.name} = ${whole};
</%def>

## Evaluates each of `formulas` at the current position.
## Reads: row, column, batch_<n>, segment_<n>, and row_<name> for each fold and constant. Defines: <prefix>_<name>.
<%def name="evaluate(prefix, formulas, width)">
  % for name, formula in formulas.items():
  const ${io.real(width)} ${prefix}_${name} = ${plan.evaluate(io, name, formula, width)};
  % endfor
</%def>

## Stores each of `outputs` at the current position.
## Reads: <prefix>_<output>, row, column, batch_<n>, segment_<n>, part.
<%def name="store(prefix, outputs, width)">
  % for name in outputs:
  ${plan.store(io, name, f"{prefix}_{name}", width)}
  % endfor
</%def>

## Evaluates all the outputs and only then stores them, since an output may be an input too.
## Reads: what `evaluate` and `store` do. Defines: new_<output>.
<%def name="write(outputs, width)">
  ${evaluate("new", outputs, width)}
  ${store("new", outputs, width)}
</%def>
