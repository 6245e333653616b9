## Copies between a head's matrix in memory and its transpose in a private array, in squares of 8 by 8 floats.
## A matrix that is stored as its transpose is copied in plain vectors.
<%namespace name="vectors" file="/cores/gemm_cpu/vectors.cl.mako"/>

## array[c][r] = tensor[first_row + r][first_column + c], for `rows` rows, rounded up to 8, and `columns` columns.
## Rows from `end_row` on repeat the last one. The array has `pitch` floats in a row.
## Reads: head, the variables that the arguments name.
<%def name="load(head, tensor, array, pitch, first_row, rows, end_row, first_column, columns)">
  for (index_t r = 0; r < ${rows}; r += 8) {
    float *to = (float *)${array} + r;
    index_t c = 0;
    % if head.is_transposed(tensor):
    for (; c < ${columns} && ${first_row} + r + 8 <= ${end_row}; ++c) {
      const index_t row = ${first_row} + r, column = ${first_column} + c;
      const float8 eight = ${io.load(tensor, head.at(tensor, var("row") + lanes(8), var("column")), 8)};
      *(${vectors.unaligned("float", 8)} *)(to + c * ${pitch}) = eight;
    }
    % else:
    for (; c + 8 <= ${columns}; c += 8) {
      float8 square[8];
      #pragma unroll
      for (index_t i = 0; i < 8; ++i) {
        const index_t row = min(${first_row} + r + i, (index_t)${end_row} - 1), column = ${first_column} + c;
        square[i] = ${io.load(tensor, head.at(tensor, var("row"), var("column") + lanes(8)), 8)};
      }
      ${vectors.transpose("float")}
      #pragma unroll
      for (index_t i = 0; i < 8; ++i) *(${vectors.unaligned("float", 8)} *)(to + (c + i) * ${pitch}) = square[i];
    }
    % endif
    #pragma unroll 1
    for (; c < ${columns}; ++c)
    for (index_t i = 0; i < 8; ++i) {
      const index_t row = min(${first_row} + r + i, (index_t)${end_row} - 1), column = ${first_column} + c;
      to[c * ${pitch} + i] = ${io.load(tensor, head.at(tensor, var("row"), var("column")))};
    }
  }
</%def>

## tensor[first_row + r][c] = array[c][r], for the rows up to `end_row` and for all columns.
## Reads: head, the variables that the arguments name.
<%def name="store(head, tensor, array, pitch, first_row, end_row)">
  <%
    columns = tensor.desc.dims[-1]
    whole = 0 if head.is_transposed(tensor) else columns // 8 * 8
  %>
  for (index_t start = ${first_row}; start < ${end_row}; start += 8) {
    const float *from = (const float *)${array} + (start - ${first_row});
    % if head.is_transposed(tensor):
    if (start + 8 <= ${end_row}) {
      for (index_t c = 0; c < ${columns}; ++c) {
        const float8 eight = *(const ${vectors.unaligned("float", 8)} *)(from + c * ${pitch});
        ${io.store(tensor, head.at(tensor, var("start") + lanes(8), var("c")), "eight", 8)}
      }
      continue;
    }
    % elif whole:
    for (index_t part = 0; part < ${columns // 8}; ++part) {
      float8 square[8];
      #pragma unroll
      for (index_t i = 0; i < 8; ++i)
      square[i] = *(const ${vectors.unaligned("float", 8)} *)(from + (part * 8 + i) * ${pitch});
      ${vectors.transpose("float")}
      #pragma unroll
      for (index_t i = 0, row = start; i < 8; ++i, ++row) {
        if (row < ${end_row})
        ${io.store(tensor, head.at(tensor, var("row"), var("part") * 8 + lanes(8)), "square[i]", 8)}
      }
    }
    % endif
    % if whole < columns:
    for (index_t row = start; row < min(start + 8, ${end_row}); ++row)
    for (index_t c = ${whole}; c < ${columns}; ++c) {
      ${io.store(tensor, head.at(tensor, var("row"), var("c")), f"from[c * {pitch} + row - start]")}
    }
    % endif
  }
</%def>
