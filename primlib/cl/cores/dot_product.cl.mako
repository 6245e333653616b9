## A `DotProduct` as C: each lane of `total` gains the dot product of the narrow elements in that lane of `a` and `b`.
## No intermediate value has fewer than 32 bits, so nothing saturates, unless the `DotProduct` allows that.
<%!
  PMADDWD_FEATURES = {4: "__SSE2__", 8: "__AVX2__", 16: "__AVX512BW__"}
  # Each kind's instruction. It takes the unsigned bytes first, which is the last operand but one in this syntax.
  INSTRUCTIONS = {
      "bf16": "vdpbf16ps %2, %1, %0",
      "s16": "vpdpwssd %2, %1, %0",
      "u8s8": "vpdpbusd %2, %1, %0",
      "s8u8": "vpdpbusd %1, %2, %0",
  }
%>

## One step, as an expression.
## Reads: nothing.
<%def name="call(arithmetic, total, a, b, width)" filter="trim" buffered="True">
  <% name = "small_dot_product" if arithmetic.dot.may_saturate else "dot_product" %>
  % if name not in io.functions:
  ${io.define(name, function(name, arithmetic, width))}
  % endif
  ${name}(${total}, ${a}, ${b})
</%def>

## The function that `call` uses.
## Reads: nothing. Defines: the function `name`.
<%def name="function(name, arithmetic, width)" filter="trim" buffered="True">
<% sums, words = io.vector(arithmetic.accumulator, width), io.vector("int", width) %>
static inline ${sums} ${name}(${sums} total, ${words} a, ${words} b) {
  % if arithmetic.dot.is_native and width >= 4:
  ${native(arithmetic.dot, width)}
  % else:
  ${portable(arithmetic.dot, width)}
  % endif
}
</%def>

## The body with the processor's own instruction.
## A probe learns from its sums whether the compiler has the instruction set, and so never meets a failed build.
## Reads: total, a, b.
<%def name="native(dot, width)">
  % if dot.kind == "bf16":
  #if defined(__AVX512BF16__)
  % elif width == 16:
  #if defined(__AVX512VNNI__)
  % else:
  #if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  % endif
  % if dot.kind == "bf16":
  ## The operands of the built-in function differ between versions of clang.
  __asm__("${INSTRUCTIONS[dot.kind]}" : "+v"(total) : "v"(a), "v"(b));
  % elif dot.kind == "s16":
  total = __builtin_ia32_vpdpwssd${32 * width}(total, a, b);
  % elif dot.kind == "u8s8":
  total = __builtin_ia32_vpdpbusd${32 * width}(total, a, b);
  % else:
  total = __builtin_ia32_vpdpbusd${32 * width}(total, b, a);  // it takes the unsigned bytes first
  % endif
  return total;
  #elif defined(__AVX512VL__)
  ## A compiler takes a processor newer than itself for the oldest with AVX-512, but its assembler has the instruction.
  % if dot.is_probe:
  ${ask_processor(dot)}
  if (has_instruction) __asm__ volatile("${INSTRUCTIONS[dot.kind]}" : "+v"(total) : "v"(a), "v"(b));
  % else:
  __asm__("${INSTRUCTIONS[dot.kind]}" : "+v"(total) : "v"(a), "v"(b));
  % endif
  return total;
  #else
  % if dot.is_probe:
  return total;
  % else:
  ${portable(dot, width)}
  % endif
  #endif
</%def>

## Reads the processor's own flag for the instruction: AVX512_BF16 or AVX512_VNNI, in leaf 7 of CPUID.
## Reads: nothing. Defines: eax, ebx, ecx, edx, has_instruction.
<%def name="ask_processor(dot)">
  uint eax = 7, ebx, ecx = ${int(dot.kind == "bf16")}, edx;
  __asm__ volatile("cpuid" : "+a"(eax), "=b"(ebx), "+c"(ecx), "=d"(edx));
  % if dot.kind == "bf16":
  const bool has_instruction = eax >> 5 & 1;
  % else:
  const bool has_instruction = ecx >> 11 & 1;
  % endif
</%def>

## The body for any processor.
## Reads: total, a, b. Defines: ones, products.
<%def name="portable(dot, width)">
  % if dot.kind == "bf16":
  <% floats = io.vector("float", width) %>
  total = fma(as_${floats}(a & ~0xffff), as_${floats}(b & ~0xffff), total);
  return fma(as_${floats}(a << 16), as_${floats}(b << 16), total);
  % elif dot.may_saturate and width >= 4:
  #if defined(__AVX2__) && defined(${PMADDWD_FEATURES[width]})
  const int${width} ones = 0x10001;
  int${width} products;
  __asm__ volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
    : "+v"(total), "=&v"(products) : "v"(a), "v"(b), "v"(ones));
  return total;
  #else
  ${by_shifts(dot)}
  #endif
  % elif dot.kind == "s16" and width >= 4:
  ## OpenCL has no vector of 32 shorts, and the compiler's own types serve every width.
  <% shorts = f"short __attribute__((ext_vector_type({2 * width})))" %>
  #if defined(__AVX2__) && defined(${PMADDWD_FEATURES[width]})
  int${width} products;
  // As one statement that stays in its place, the pair needs a single spare register.
  __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(total), "=&v"(products) : "v"(a), "v"(b));
  return total;
  #elif defined(${PMADDWD_FEATURES[width]})
  total += __builtin_ia32_pmaddwd${32 * width}(__builtin_astype(a, ${shorts}), __builtin_astype(b, ${shorts}));
  __asm__("" : "+v"(total));  // or the compiler reorders the additions, and runs out of registers
  return total;
  #else
  ${by_shifts(dot)}
  #endif
  % else:
  ${by_shifts(dot)}
  % endif
</%def>

## The body for integers in plain OpenCL C, which shifts each element out of its word.
## Reads: total, a, b.
<%def name="by_shifts(dot)">
  % for shift in range(0, 32, dot.bits):
    % if dot.kind == "u8s8":
  total += (a >> ${shift} & 255) * ${signed("b", dot.bits, shift)};
    % elif dot.kind == "s8u8":
  total += ${signed("a", dot.bits, shift)} * (b >> ${shift} & 255);
    % else:
  total += ${signed("a", dot.bits, shift)} * ${signed("b", dot.bits, shift)};
    % endif
  % endfor
  return total;
</%def>

## The signed element of `bits` bits that starts at bit `shift` of `word`.
## Reads: nothing.
<%def name="signed(word, bits, shift)" filter="trim">
  (${word} << ${32 - bits - shift} >> ${32 - bits})
</%def>
