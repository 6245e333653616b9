## The way of a `StagedOperand` from global memory to a matrix unit's fragments. `plan.unit` is the unit.
## The C names of an operand start with its own, as `a_tile` and `a_next0` do for the operand `a`.
<%namespace name="tiles" file="/cores/gemm_gpu/local_tile.cl.mako"/>

## Declares an operand's fragments, and the vectors that are on their way.
## Reads: nothing. Defines: a, a_next0 and so on, or the same for b.
<%def name="declare(operand)">
  <% fragment = plan.unit.fragment(operand.side) %>
  ${fragment.c_type} ${operand.name}[${operand.blocks + operand.is_shifted}];
  % if operand.is_shifted:
  ${operand.name}[${operand.blocks}] = (${fragment.register})0x01010101;  // a block of ones
  % endif
  % for vector in operand.vectors:
    % for load in vector.loads:
      % if load.words:
  ${io.vector("uint", load.words)} ${load.name};
      % else:
  ${io.storage(load.tensor, load.width)} ${load.name};
      % endif
    % endfor
  % endfor
</%def>

## Loads the vectors of step `next` from global memory into registers. Nothing waits for them until they are stored.
## Reads: next, thread, tile_m, tile_n, batch, zero_point.
<%def name="fetch(operand)">
  % for vector in operand.vectors:
    % for load in vector.loads:
  ${load.name} = ${read(load, operand.fill)};
    % endfor
  % endfor
</%def>

## One load, as words if it fills any. `fill` is the value of an element out of bounds.
## Reads: the variables of the load's offset.
<%def name="read(load, fill)" filter="trim" buffered="True">
  <%
    offset, bounds = load.source.offset, load.source.bounds
    words = io.vector("uint", load.words)
  %>
  % if not load.words:
  ${io.read(load.tensor, offset, load.width, bounds, fill)}
  % elif load.is_one_access and io.is_aligned(load.tensor, offset, load.width):
    <% value = f"*(global const {words} *)({io.pointer(load.tensor.name, offset.at(0))})" %>
    % if io.condition(bounds):
  (${io.condition(bounds)}) ? ${value} : as_${words}((${io.storage(load.tensor, load.width)})(${fill}))
    % else:
  ${value}
    % endif
  % else:
  as_${words}(${io.read(load.tensor, offset, load.width, bounds, fill)})
  % endif
</%def>

## A function that widens 4-bit elements, the low nibble first.
## Reads: nothing. Defines: the function `name`.
<%def name="nibble_function(name, fetched)">
  <% width = fetched.width %>
static inline float${width} ${name}(${io.storage(fetched.tensor, width // 2)} bytes) {
  const ${io.vector("int", width // 2)} pairs = convert_${io.vector("int", width // 2)}(bytes);
  int${width} values;
  % if fetched.is_signed:
  values.even = ((pairs & 15) ^ 8) - 8;
  % else:
  values.even = pairs & 15;
  % endif
  values.odd = pairs >> 4;
  % if fetched.tensor.desc.dtype == "f4_e2m1":
    <% codes = f"convert_uchar{width}(values)" %>
  return ${io.to_float(fetched.tensor, codes, width)};
  % else:
  return convert_float${width}(values);
  % endif
}
</%def>

## A fetched vector as floats.
## Reads: the vector.
<%def name="floats(fetched)" filter="trim" buffered="True">
  % if fetched.is_packed:
    <% name = f"{fetched.tensor.desc.dtype}_widen{fetched.width}" %>
  ${io.define(name, capture(nibble_function, name, fetched))}
  ${name}(as_${io.storage(fetched.tensor, fetched.width // 2)}(${fetched.name}))
  % else:
    <% elements = f"as_{io.storage(fetched.tensor, fetched.width)}({fetched.name})" %>
  ${io.to_float(fetched.tensor, elements, fetched.width)}
  % endif
</%def>

## Converts a fetched vector to the bits that the unit multiplies.
## Reads: the vector, with its zero points and scales. Defines: `name`.
<%def name="convert(name, operand, vector)">
  <%
    width = operand.loader.width
    bits = io.vector(plan.unit.element, width)
  %>
  % if operand.is_dequantized:
  ${io.real(width)} ${name}_floats = ${floats(vector.elements)};
    % if vector.zero_points:
  ${name}_floats -= ${floats(vector.zero_points)};
    % endif
    % if vector.scales:
  ${name}_floats *= ${floats(vector.scales)};
    % endif
  const ${bits} ${name} = as_${bits}(${io.from_float(operand.converted, f"{name}_floats", width)});
  % elif operand.bias and vector.elements.words:
  const ${bits} ${name} = as_${bits}(${vector.elements.name} ^ 0x80808080u);
  % elif operand.bias:
  const ${bits} ${name} = ${vector.elements.name} ^ (${bits})(${operand.bias});
  % else:
  const ${bits} ${name} = as_${bits}(${vector.elements.name});
  % endif
</%def>

## Stores an operand's fetched vectors in its local tile.
## Reads: thread, a_tile and a_next0 and so on, or the same for b.
<%def name="store_fetched(operand)">
  <% base = f"{operand.name}_tile" %>
  % if operand.loader.along_k:
    % for vector in operand.vectors:
  {
    ${convert("terms", operand, vector)}
    ${tiles.store_terms(base, operand.local.place(vector.copy.row, vector.copy.k), "terms", operand.loader.width)}
  }
    % endfor
  % else:
    % for group in operand.word_groups:
  {
      % for vector in group:
    ${convert(f"term{loop.index}", operand, vector)}
      % endfor
    ${tiles.store_words(base, operand.local.place(group[0].copy.row, group[0].copy.k), "term", operand.loader.width)}
  }
    % endfor
  % endif
</%def>

## Reads the operand's fragments for one part of the step.
## Reads: a, a_tile, warp, member.
<%def name="read_fragments(operand, part)">
  % for block in range(operand.blocks):
  ${operand.name}[${block}] = ${tiles.fragment(operand.side, f"{operand.name}_tile", operand.reads(block, part))};
  % endfor
</%def>
