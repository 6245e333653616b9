## One phase of a counting sort of the entries by their line.
const index_t item = get_global_id(0);
const index_t line_count = ${plan.line}_count;
if (phase == 1) {
  for (index_t line = item; line < line_count; line += get_global_size(0)) {
    int total = 0;
    for (index_t part = 0; part < parts; ++part) {
      const int count = counts[part * line_count + line];
      counts[part * line_count + line] = total;
      total += count;
    }
    starts[line + 1] = total;
  }
} else if (phase == 2 && item == 0) {
  starts[0] = 0;
  for (index_t line = 0; line < line_count; ++line) starts[line + 1] += starts[line];
} else if (phase != 2 && item < parts) {
  global int *own_counts = counts + item * line_count;
  if (phase == 0) {
    for (index_t line = 0; line < line_count; ++line) own_counts[line] = 0;
  }
  const index_t first_entry = (ulong)item * entries / parts;
  const index_t end_entry = (ulong)(item + 1) * entries / parts;
  % if plan.has_pointers:
  ${find_first_row()}
  % endif
  for (index_t entry = first_entry; entry < end_entry; ++entry) {
    % if plan.has_pointers:
    while (next_row <= row_count && ${pointer("next_row")} <= (int)entry) ++next_row;
    const index_t row = next_row - 1;  // ahead of the first pointer, this wraps round
    % else:
    const index_t row = (uint)${io.read(rows, rows.at([var("entry")]))};
    % endif
    const index_t column = (uint)${io.read(columns, columns.at([var("entry")]))};
    if (row >= row_count || column >= column_count) continue;
    const index_t rank = own_counts[${plan.line}]++;
    if (phase == 3) {
      const index_t slot = starts[${plan.line}] + rank;
      places[slot] = (int)${plan.place};
      values[slot] = ${io.read(unsorted, unsorted.at([var("entry")]))};
    }
  }
}

## A binary search for the first row that starts behind the part's first entry.
## Reads: row_count, first_entry. Defines: next_row, high.
<%def name="find_first_row()">
  index_t next_row = 0, high = row_count + 1;
  while (next_row < high) {
    const index_t middle = next_row + (high - next_row) / 2;
    if (${pointer("middle")} <= (int)first_entry) next_row = middle + 1;
    else high = middle;
  }
</%def>

## Where a row starts.
## Reads: the variable that `row` names.
<%def name="pointer(row)" filter="trim">
  ${io.read(rows, rows.at([var(row)]))}
</%def>
