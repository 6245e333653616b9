## The instructions of NVIDIA's matrix units; tensor_core.py describes their operands. `plan.unit` is a `TensorCore`.
## Each def has two forms: inline PTX, and portable C that moves the same words between the same work-items.
## The portable form lets any device test all the indexing around the instructions.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%! from primlib.cl.codegen.emitter import is_whole %>

## Starts `width` elements on their way from global memory to the local pointer `target`.
## Out of bounds, it writes zeros.
## Reads: nothing.
<%def name="copy(target, tensor, offset, width, bounds)">
  <% size = width * plan.unit.element_size %>
  % if plan.unit.native and size >= 4 and io.is_aligned(tensor, offset, width) and is_whole(offset, width, bounds):
  ${io.define(f"copy_{size}_bytes", capture(_asynchronous_copy, size))}\
  copy_${size}_bytes(${target}, ${io.pointer(tensor.name, offset.at(0))}, ${io.test(bounds)});
  % else:
  *(local ${io.storage(tensor, width)} *)(${target}) = ${io.read(tensor, offset, width, bounds)};
  % endif
</%def>

## The function behind `copy`. Only a copy of 16 bytes may go past the first-level cache.
## Reads: nothing. Defines: copy_16_bytes or its like.
<%def name="_asynchronous_copy(size)">
static inline void copy_${size}_bytes(local void *target, global const void *source, bool in_bounds) {
  % if size == 16:
  __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
  % else:
  __asm__ volatile("cp.async.ca.shared.global [%0], [%1], ${size}, %2;"
  % endif
    :: "r"((uint)(size_t)target), "l"(source), "r"(in_bounds ? ${size} : 0) : "memory");
}
</%def>

## Closes a group of copies, which `await_copies` can then wait for.
## Reads: nothing.
<%def name="commit_copies()">
  % if plan.unit.native:
  __asm__ volatile("cp.async.commit_group;" ::: "memory");
  % endif
</%def>

## Waits until the whole work-group's copies have landed, except the latest `pending` groups of them.
## Reads: nothing.
<%def name="await_copies(pending)">
  % if plan.unit.native:
  __asm__ volatile("cp.async.wait_group ${pending};" ::: "memory");
  % endif
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

## Loads a fragment from local memory. `line` is the offset from `base` of the 16 bytes that `member` points at.
## Those bytes run along k, or along the rows if the fragment is `transposed`.
## Reads: member.
<%def name="load_fragment(fragment, base, line, transposed)">
  % if not plan.unit.native:
  ${_gather_fragment(fragment, base, line, transposed)}
  % elif transposed:
  ${io.define("load_transposed", capture(_ldmatrix, "load_transposed", ".trans"))}\
  ${fragment} = load_transposed(${io.pointer(base, line)});
  % else:
  ${io.define("load_fragment", capture(_ldmatrix, "load_fragment", ""))}\
  ${fragment} = load_fragment(${io.pointer(base, line)});
  % endif
</%def>

## The function behind `load_fragment`.
## Reads: nothing. Defines: the function `name`.
<%def name="_ldmatrix(name, modifier)">
static inline uint4 ${name}(local const void *line) {
  uint x, y, z, w;
  __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4${modifier}.shared.b16 {%0, %1, %2, %3}, [%4];"
    : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint)(size_t)line) : "memory");
  return (uint4)(x, y, z, w);
}
</%def>

## The portable `ldmatrix`: a member works out where its neighbours point, and reads its own word of each block.
## Reads: member.
<%def name="_gather_fragment(fragment, base, line, transposed)">
  <% member = var("member", 32) %>
  % for block in range(4):
    % if transposed:
      <%
        low = io.pointer(base, line.substitute(member=block * 8 + member % 4 * 2))
        high = io.pointer(base, line.substitute(member=block * 8 + member % 4 * 2 + 1))
      %>
  ${fragment}.s${block} = upsample((${high})[member / 4], (${low})[member / 4]);
    % else:
      <% row = io.pointer(base, line.substitute(member=block * 8 + member // 4)) %>
      % if plan.unit.element_size == 4:
  ${fragment}.s${block} = as_uint((${row})[member % 4]);
      % else:
  ${fragment}.s${block} = as_uint(vload${4 // plan.unit.element_size}(member % 4, ${row}));
      % endif
    % endif
  % endfor
</%def>

## The instruction drops an f32's last 13 bits, which would shrink every sum. One product first adds 0.35 to 0.69 of the
## last place that is kept: the errors then average out, and tf32 values, infinities and NaN stay what they are.
## Reads: nothing.
<%def name="round_to_tf32(fragment)">
  ${fragment} = as_uint4(as_float4(${fragment}) * 0x1.0016p0f);
</%def>

## The local arrays through which the portable forms pass registers between the members of a warp.
## Reads: nothing. Defines: a_words, b_words.
<%def name="declare(rows, columns, threads)">
  % if not plan.unit.native:
  local uint4 a_words[${rows}][${threads}];
  local uint2 b_words[${columns}][${threads}];
  % endif
</%def>

## sums[i][j] += a[i] * (half j % 2 of b[j / 2]), for arrays `a` and `b` of fragments and a 2D array of accumulators.
## Reads: a_words, b_words, thread, warp, member.
<%def name="multiply(sums, a, b, rows, columns)">
  % if plan.unit.native:
  ${io.define("mma", capture(_instruction))}\
  % else:
  ${io.define("mma", capture(_emulation))}\
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = 0; i < ${rows}; ++i) a_words[i][thread] = ${a}[i];
  for (index_t j = 0; j < ${columns}; ++j) b_words[j][thread] = j % 2 ? ${b}[j / 2].hi : ${b}[j / 2].lo;
  barrier(CLK_LOCAL_MEM_FENCE);
  % endif
  ${walk.unrolled("i", rows)} {
    ${walk.unrolled("j", columns)} {
      % if plan.unit.native:
      ${sums}[i][j] = mma(${a}[i], j % 2 ? ${b}[j / 2].hi : ${b}[j / 2].lo, ${sums}[i][j]);
      % else:
      ${sums}[i][j] += mma(a_words[i] + warp * 32 + member / 4 * 4, b_words[j] + warp * 32 + member % 4 * 8);
      % endif
    }
  }
</%def>

## The function behind `multiply`.
## Reads: nothing. Defines: mma.
<%def name="_instruction()">
  <%
    number = plan.unit.accumulator
    register = plan.unit.register
  %>
static inline ${number}4 mma(uint4 a, uint2 b, ${number}4 sum) {
  ${number} x = sum.x, y = sum.y, z = sum.z, w = sum.w;
  __asm__ volatile("${plan.unit.instruction} "
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
    : "+${register}"(x), "+${register}"(y), "+${register}"(z), "+${register}"(w)
    : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (${number}4)(x, y, z, w);
}
</%def>

## The portable `mma`.
## Reads: nothing. Defines: mma, word_product.
<%def name="_emulation()">
  <% number = plan.unit.accumulator %>
static inline ${number} word_product(uint a, uint b) {
  % if plan.unit.a_type == "tf32":
  return as_float(a & 0xffffe000) * as_float(b & 0xffffe000);
  % elif plan.unit.is_integer:
  const int4 product = ${_bytes("a", plan.unit.a_type)} * ${_bytes("b", plan.unit.b_type)};
  return product.x + product.y + product.z + product.w;
  % else:
  const float2 product = ${_halves("a")} * ${_halves("b")};
  return product.x + product.y;
  % endif
}

// a: the four work-items that hold this one's rows. b: the four that hold its first column, then its second.
static __attribute__((noinline)) ${number}4 mma(local const uint4 *a, local const uint2 *b) {
  ${number}4 sum = 0;
  for (int word = 0; word < 4; ++word) {
    sum.x += word_product(a[word].x, b[word].x) + word_product(a[word].z, b[word].y);
    sum.y += word_product(a[word].x, b[word + 4].x) + word_product(a[word].z, b[word + 4].y);
    sum.z += word_product(a[word].y, b[word].x) + word_product(a[word].w, b[word].y);
    sum.w += word_product(a[word].y, b[word + 4].x) + word_product(a[word].w, b[word + 4].y);
  }
  return sum;
}
</%def>

## The four 8-bit integers in a word, as an int4.
## Reads: nothing.
<%def name="_bytes(word, dtype)">\
% if dtype == "s8":
convert_int4(as_char4(${word}))\
% else:
convert_int4(as_uchar4(${word}))\
% endif
</%def>

## The two 16-bit floats in a word, as a float2.
## Reads: nothing.
<%def name="_halves(word)">\
% if plan.unit.a_type == "f16":
vload_half2(0, (const half *)&${word})\
% else:
as_float2((uint2)(${word} << 16, ${word} & 0xffff0000))\
% endif
</%def>
