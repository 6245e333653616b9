## The accesses to a `LocalTile`, which starts at the local pointer `base`. `plan.unit` is its `MatrixUnit`.

## Stores `width` neighbouring terms of one row. Compilers split a vector of narrow elements, so they go as words.
## Reads: the variables of `offset`.
<%def name="store_terms(base, offset, terms, width)">
  <% words = width * plan.unit.element_size // 4 %>
  % if words:
  *(local ${io.vector("uint", words)} *)(${io.pointer(base, offset)}) = as_${io.vector("uint", words)}(${terms});
  % else:
  *(local ${io.vector(plan.unit.element, width)} *)(${io.pointer(base, offset)}) = ${terms};
  % endif
</%def>

## Stores one word for each of `width` neighbouring rows. The vector `{prefix}0` has their first terms, and so on.
## Reads: the vectors, and the variables of `offset`. Defines: words.
<%def name="store_words(base, offset, prefix, width)">
  <%
    kind = io.vector("uint", width)
    bits = 8 * plan.unit.element_size
    address = io.pointer(base, offset)
  %>
  ${kind} words = convert_${kind}(${prefix}0);
  % for term in range(1, 32 // bits):
  words |= convert_${kind}(${prefix}${term}) << ${term * bits};
  % endfor
  % if width == 8:
  ((local uint4 *)(${address}))[0] = words.lo;
  ((local uint4 *)(${address}))[1] = words.hi;
  % else:
  *(local ${kind} *)(${address}) = words;
  % endif
</%def>

## A fragment of the operand "a" or "b", from the reads that `LocalTile.reads` lists.
## Reads: member, and the variables of the offsets.
<%def name="fragment(operand, base, reads)" filter="trim" buffered="True">
  <%
    values = [f"*(local const {kind} *)({io.pointer(base, offset)})" for kind, offset in reads]
    if not plan.unit.native and len(reads) > 1:  # Oclgrind crashes on a vector that is joined from shorter ones
        width = plan.unit.fragment(operand).registers // len(reads)
        values = [part for value in values for part in io.components(f"({value})", width)]
  %>
  (${plan.unit.fragment(operand).c_type})(
    ${",\n".join(values)}
  )
</%def>
