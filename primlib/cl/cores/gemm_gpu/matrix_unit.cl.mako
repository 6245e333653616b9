## The instruction of each `MatrixUnit`, and a portable twin of them all. `plan.unit` is the unit.
## Each vendor's def prints the body of `multiply_blocks(a, b, sums)`, which adds one product of blocks to `sums`.
<%namespace name="walk" file="/cores/threads/walk.cl.mako"/>
<%!
  INTEL_NAMES = {"f16": "f16", "bf16": "bf16", "s8": "i8", "u8": "u8"}
  BYTES = {"s8": "char", "u8": "uchar"}
  WORDS = {"s8": "s32", "u8": "u32"}
  IS_SIGNED = {"s8": "true", "u8": "false"}
%>

## NVIDIA's mma. The fragment of A has four words of the upper row, and then four of the lower one.
## Reads: a, b, sums. Defines: x, y, z, w.
<%def name="mma(unit)">
  <%
    sums, register = ("s32", "r") if unit.element_size == 1 else ("f32", "f")
    instruction = f"mma.sync.aligned.m16n8k{unit.depth // 2}.row.col.{sums}.{unit.a_type}.{unit.b_type}.{sums}"
  %>
  ${unit.accumulator} x = sums.x, y = sums.y, z = sums.z, w = sums.w;
  % for word in (0, 2):
  __asm__ volatile("${instruction} "
    "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
    : "+${register}"(x), "+${register}"(y), "+${register}"(z), "+${register}"(w)
    : "r"(a.s${word}), "r"(a.s${word + 4}), "r"(a.s${word + 1}), "r"(a.s${word + 5}),
      "r"(b.s${word}), "r"(b.s${word + 1}));
  % endfor
  sums = (${unit.sums_type})(x, y, z, w);
</%def>

## AMD's MFMA, as in CDNA 1 and 2.
## Reads: a, b, sums.
<%def name="mfma(unit)">
  % if unit.element_size == 1:
    % for word in range(4):
  sums = __builtin_amdgcn_mfma_i32_16x16x16i8(a.s${word}, b.s${word}, sums, 0, 0, 0);
    % endfor
  % else:
    % for side in ("lo", "hi"):
      % if unit.a_type == "f16":
  sums = __builtin_amdgcn_mfma_f32_16x16x16f16(as_half4(a.${side}), as_half4(b.${side}), sums, 0, 0, 0);
      % else:
  sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as_short4(a.${side}), as_short4(b.${side}), sums, 0, 0, 0);
      % endif
    % endfor
  % endif
</%def>

## CDNA 3 takes twice as many bytes at once.
## Reads: a, b, sums.
<%def name="mfma_cdna3(unit)">
  % if unit.element_size == 1:
  sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(as_long(a.lo), as_long(b.lo), sums, 0, 0, 0);
  sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(as_long(a.hi), as_long(b.hi), sums, 0, 0, 0);
  % else:
  ${mfma(unit)}
  % endif
</%def>

## AMD's WMMA, as in RDNA 3.
## Reads: a, b, sums.
<%def name="wmma(unit)">
  % if unit.a_type == "f16":
  sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), sums);
  % elif unit.a_type == "bf16":
  sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as_short16(a), as_short16(b), sums);
  % else:
  sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(
    ${IS_SIGNED[unit.a_type]}, as_int4(a), ${IS_SIGNED[unit.b_type]}, as_int4(b), sums, false);
  % endif
</%def>

## AMD's WMMA, as in RDNA 4.
## Reads: a, b, sums.
<%def name="wmma_rdna4(unit)">
  % if unit.a_type == "f16":
  sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(a), as_half8(b), sums);
  % elif unit.a_type == "bf16":
  sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(as_short8(a), as_short8(b), sums);
  % else:
    % for side in ("lo", "hi"):
  sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(
    ${IS_SIGNED[unit.a_type]}, as_int2(a.${side}), ${IS_SIGNED[unit.b_type]}, as_int2(b.${side}), sums, false);
    % endfor
  % endif
</%def>

## Intel's DPAS. Older compilers have the function but do not declare it.
## Reads: a, b, sums.
<%def name="dpas(unit)">
  <%
    name = f"intel_sub_group_{INTEL_NAMES[unit.a_type]}_{INTEL_NAMES[unit.b_type]}_matrix_mad_k{unit.depth}"
    a_type = unit.a.c_type if unit.a_type == "u8" else unit.a.c_type.removeprefix("u")
    b_type = unit.b.c_type if unit.b_type == "u8" else unit.b.c_type.removeprefix("u")
    signature = f"{unit.sums_type} {name}({a_type} a, {b_type} b, {unit.sums_type} sums)"
  %>
  ${io.define("dpas", f"__attribute__((overloadable)) {signature};")}\
  ${io.kernel_attribute(f"intel_reqd_sub_group_size({unit.members})")}\
  sums = ${name}(as_${a_type}(a), as_${b_type}(b), sums);
</%def>

## NVIDIA's dot product.
## Reads: a, b, sums.
<%def name="dp4a(unit)">
  % for word in range(4):
  __asm__("dp4a.${WORDS[unit.a_type]}.${WORDS[unit.b_type]} %0, %1, %2, %0;"
    : "+r"(sums) : "r"(a.s${word}), "r"(b.s${word}));
  % endfor
</%def>

## AMD's dot product of signed bytes.
## Reads: a, b, sums.
<%def name="sdot4(unit)">
  % for word in range(4):
  sums = __builtin_amdgcn_sdot4(a.s${word}, b.s${word}, sums, false);
  % endfor
</%def>

## AMD's dot product from RDNA 3 on.
## Reads: a, b, sums.
<%def name="sudot4(unit)">
  % for word in range(4):
  sums = __builtin_amdgcn_sudot4(
    ${IS_SIGNED[unit.a_type]}, a.s${word}, ${IS_SIGNED[unit.b_type]}, b.s${word}, sums, false);
  % endfor
</%def>

## The dot product in plain C.
## Reads: a, b, sums. Defines: left0, right0 and so on.
<%def name="plain(unit)">
  % for word in range(4):
    % if unit.a_type == "f32":
  sums = fma(as_float(a.s${word}), as_float(b.s${word}), sums);
    % else:
  const ${BYTES[unit.a_type]}4 left${word} = as_${BYTES[unit.a_type]}4(a.s${word});
  const ${BYTES[unit.b_type]}4 right${word} = as_${BYTES[unit.b_type]}4(b.s${word});
      % for lane in range(4):
  sums += left${word}.s${lane} * right${word}.s${lane};
      % endfor
    % endif
  % endfor
</%def>

## Puts the unit's function ahead of the kernel, and prints nothing.
## Reads: nothing.
<%def name="define(unit)">${io.define("multiply_blocks", capture(_function, unit))}</%def>

## The function around a vendor's def.
## Reads: nothing. Defines: multiply_blocks.
<%def name="_function(unit)">
  <% instruction = getattr(local, unit.kind) if unit.native else plain %>
  % if unit.native and unit.a_type == "f16" and unit.kind.startswith(("mfma", "wmma")):
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
  % endif
static inline ${unit.sums_type} multiply_blocks(${unit.a.c_type} a, ${unit.b.c_type} b, ${unit.sums_type} sums) {
  ${instruction(unit)}
  return sums;
}
</%def>

## The local arrays in which the portable twin puts each warp's blocks together.
## Reads: nothing. Defines: a_blocks, b_blocks.
<%def name="declare(warps, rows, columns)">
  % if not plan.unit.native and not plan.unit.is_dot:
  local ${plan.unit.element} a_blocks[${warps}][${rows}][${plan.unit.m * plan.unit.depth}];
  local ${plan.unit.element} b_blocks[${warps}][${columns}][${plan.unit.n * plan.unit.depth}];
  % endif
</%def>

## sums[i][j] += a[i] * b[j], for arrays `a` and `b` of fragments and a 2D array of sums.
## Reads: a_blocks, b_blocks, warp, member.
<%def name="multiply(sums, a, b, rows, columns)">
  % if plan.unit.native or plan.unit.is_dot:
  ${define(plan.unit)}\
    % for i in range(rows):
      % for j in range(columns):
  ${sums}[${i}][${j}] = multiply_blocks(${a}[${i}], ${b}[${j}], ${sums}[${i}][${j}]);
      % endfor
    % endfor
  % else:
  ${io.define("twin", capture(_twin, plan.unit))}\
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = 0; i < ${rows}; ++i) put_a(a_blocks[warp][i], ${a}[i], member);
  for (index_t j = 0; j < ${columns}; ++j) put_b(b_blocks[warp][j], ${b}[j], member);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (index_t i = 0; i < ${rows}; ++i)
  for (index_t j = 0; j < ${columns}; ++j) ${sums}[i][j] += own_sums(a_blocks[warp][i], b_blocks[warp][j], member);
  % endif
</%def>

## The twin's functions. The members put their fragments where the record says, and each then computes its own sums.
## Reads: nothing. Defines: put_a, put_b, row_product, own_sums.
<%def name="_twin(unit)">
  <% block = f"local const {unit.element} *" %>
  % for name in "ab":
    <% fragment = unit.fragment(name) %>
static __attribute__((noinline)) void put_${name}(local void *block, ${fragment.c_type} fragment, index_t member) {
  const uchar *bytes = (const uchar *)&fragment;
  for (index_t i = 0; i < ${fragment.run_bytes}; ++i) {
    % for row, byte in fragment.runs:
    ((local uchar *)block)[${row * unit.depth_bytes + byte} + i] = bytes[${loop.index * fragment.run_bytes} + i];
    % endfor
  }
}
  % endfor

static __attribute__((noinline)) ${unit.accumulator} row_product(${block}a, ${block}b) {
  ${unit.accumulator} sum = 0;
  for (index_t k = 0; k < ${unit.depth}; ++k) sum += ${_term("a", unit.a_type)} * ${_term("b", unit.b_type)};
  return sum;
}

static __attribute__((noinline)) ${unit.sums_type} own_sums(${block}a, ${block}b, index_t member) {
  ${unit.sums_type} sums;
  % for row, column in unit.sums:
  sums.s${loop.index} = row_product(a + (${row * unit.depth}), b + (${column * unit.depth}));
  % endfor
  return sums;
}
</%def>

## Term `k` of a row, as a number.
## Reads: k.
<%def name="_term(row, dtype)" filter="trim" buffered="True">
  % if dtype == "f16":
  vload_half(k, (local const half *)${row})
  % elif dtype == "bf16":
  as_float((uint)${row}[k] << 16)
  % else:
  (${BYTES[dtype]})${row}[k]
  % endif
</%def>
