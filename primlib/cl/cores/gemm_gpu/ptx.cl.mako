## The instructions of NVIDIA's matrix units. Each def is PTX, or portable C that moves the same words between the same
## work-items, so that all the indexing around it can be tested on any device.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>

## Start one vector on its way from global to local memory. Out of bounds, it writes zeros.
<%def name="copy(loader, target, offset, bounds)">
  <% size = loader.width * plan.element_size %>
  % if plan.native and size >= 4 and io.is_aligned(loader.tensor, offset, loader.width):
  __asm__ volatile("cp.async.${"cg" if size == 16 else "ca"}.shared.global [%0], [%1], ${size}, %2;" :: "r"((uint)(size_t)(${target})),
    "l"(${io.pointer(loader.tensor.name, offset.at(0))}), "r"((${io.condition(bounds) or "true"}) ? ${size} : 0) : "memory");
  % else:
  *(local ${io.storage(loader.tensor, loader.width)} *)(${target}) = ${io.read(loader.tensor, offset, loader.width, bounds)};
  % endif
</%def>

<%def name="commit_copies()">
  % if plan.native:
  __asm__ volatile("cp.async.commit_group;" ::: "memory");
  % endif
</%def>

## Wait until the whole work-group's copies have landed, except the latest `pending` commits.
<%def name="await_copies(pending)">
  % if plan.native:
  __asm__ volatile("cp.async.wait_group ${pending};" ::: "memory");
  % endif
  barrier(CLK_LOCAL_MEM_FENCE);
</%def>

## Four blocks from the lines that the warp's work-items point at: `line(member)` is each one's pointer.
<%def name="load_matrices(fragment, line, transposed)">
  <% member = var("member", 32) %>
  % if plan.native:
  {
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4${".trans" * transposed}.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"((uint)(size_t)(${line(member)})) : "memory");
    ${fragment} = (uint4)(x, y, z, w);
  }
  % else:
    % for block in range(4):
      % if transposed:
        <% low, high = (line(member % 4 * 2 + block * 8 + half) for half in range(2)) %>
  ${fragment}.s${block} = upsample((${high})[member / 4], (${low})[member / 4]);
      % elif plan.element_size == 2:
  ${fragment}.s${block} = as_uint(vload2(member % 4, ${line(member // 4 + block * 8)}));
      % else:
  ${fragment}.s${block} = as_uint((${line(member // 4 + block * 8)})[member % 4]);
      % endif
    % endfor
  % endif
</%def>

## The instruction drops an f32's last 13 bits, which would shrink every sum. One product first adds 0.35 to 0.69 of the
## last place that is kept: the errors then average out, and tf32 values, infinities and NaN stay what they are.
<%def name="round_to_tf32(fragment)">
  ${fragment} = as_uint4(as_float4(${fragment}) * 0x1.0016p0f);
</%def>

## sums[i][j] += a[i] * (half j % 2 of b[j / 2]). A sum is (row member / 4, and the one 8 below) x (column 2 * (member % 4), and the next).
<%def name="multiply(a, b, rows, columns)">
  % if plan.native:
  ${io.define("mma", capture(_instruction))}
  % else:
  ${io.define("mma", capture(_emulation))}
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = 0; i < ${rows}; ++i) a_words[i][thread] = ${a}[i];
  for (index_t j = 0; j < ${columns}; ++j) b_words[j][thread] = j % 2 ? ${b}[j / 2].hi : ${b}[j / 2].lo;
  barrier(CLK_LOCAL_MEM_FENCE);
  % endif
  ${walk.unrolled("i", rows)} {
    ${walk.unrolled("j", columns)} {
      % if plan.native:
      sums[i][j] = mma(${a}[i], j % 2 ? ${b}[j / 2].hi : ${b}[j / 2].lo, sums[i][j]);
      % else:
      sums[i][j] += mma(a_words[i] + warp * 32 + member / 4 * 4, b_words[j] + warp * 32 + member % 4 * 8);
      % endif
    }
  }
</%def>

<%def name="declare(rows, columns)">
  % if not plan.native:
  local uint4 a_words[${rows}][${plan.tile.threads}];
  local uint2 b_words[${columns}][${plan.tile.threads}];
  % endif
</%def>

<%def name="_instruction()">
static inline float4 mma(uint4 a, uint2 b, float4 sum) {
  float x = sum.x, y = sum.y, z = sum.z, w = sum.w;
  __asm__ volatile("mma.sync.aligned.m16n8k${32 // plan.element_size}.row.col.f32.${plan.kind}.${plan.kind}.f32 "
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
    : "+f"(x), "+f"(y), "+f"(z), "+f"(w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return (float4)(x, y, z, w);
}
</%def>

<%def name="_emulation()">
static inline float word_product(uint a, uint b) {
  % if plan.kind == "tf32":
  return as_float(a & 0xffffe000) * as_float(b & 0xffffe000);
  % else:
    <% widen = lambda word: io.to_float(plan.problem.inputs[0], f"as_ushort2({word})", 2) %>
  const float2 product = ${widen("a")} * ${widen("b")};
  return product.x + product.y;
  % endif
}

// a: the four work-items that hold this one's rows. b: the four that hold its first column, then its second.
static __attribute__((noinline)) float4 mma(local const uint4 *a, local const uint2 *b) {
  float4 sum = 0.0f;
  for (int word = 0; word < 4; ++word) {
    sum.x += word_product(a[word].x, b[word].x) + word_product(a[word].z, b[word].y);
    sum.y += word_product(a[word].x, b[word + 4].x) + word_product(a[word].z, b[word + 4].y);
    sum.z += word_product(a[word].y, b[word].x) + word_product(a[word].w, b[word].y);
    sum.w += word_product(a[word].y, b[word + 4].x) + word_product(a[word].w, b[word + 4].y);
  }
  return sum;
}
</%def>
