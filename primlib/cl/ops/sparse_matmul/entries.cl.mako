## The range of a line's entries. Both ends are clamped, since they are the user's data.
## Reads: line, entries. Defines: first_entry, end_entry.
<%def name="range_of_line()">
  const index_t first_entry = clamp(${io.read(starts, starts.at([var("line")]))}, 0, (int)entries);
  const index_t end_entry = clamp(${io.read(starts, starts.at([var("line") + 1]))}, 0, (int)entries);
</%def>

## Runs the caller's body for the entry at `index`, unless that lies outside the matrix.
## Reads: place_count, the variables of the index. Defines: place and value, for the body.
<%def name="if_inside(index)">
  {
    const index_t place = (uint)${io.read(places, places.at([index]))};
    if (place < place_count) {
      const real value = ${io.load(values, values.at([index]))};
      ${caller.body()}
    }
  }
</%def>
