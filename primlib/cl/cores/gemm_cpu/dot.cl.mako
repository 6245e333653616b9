## total + the dot product of the narrow elements in each lane of `a` and `b`. No intermediate has fewer than 32 bits.

<%def name="function(how, n)">
<% total, words = io.vector(how.total, n), io.vector("int", n) %>
static inline ${total} dot_words(${total} total, ${words} a, ${words} b) {
  ${(native if how.is_native and n >= 4 else portable)(how, n)}
}
</%def>

## The probe learns from its sums whether the compiler has the instruction set, and so never meets a failed build.
## vpdpbusd takes the unsigned bytes first. The operands of the built-in for bf16 differ between versions of clang.
<%def name="native(how, n)">
  % if how.dot == "bf16":
  #if defined(__AVX512BF16__)
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a), "v"(b));
  % else:
  #if defined(__AVX512VNNI__)${" || defined(__AVXVNNI__)" * (n < 16)}
  total = __builtin_ia32_vpdp${"wssd" if how.dot == "s16" else "busd"}${32 * n}(total, ${"b, a" if how.dot == "s8u8" else "a, b"});
  % endif
  return total;
  #else
  ${"return total;" if how.is_probe else portable(how, n)}
  #endif
</%def>

<%def name="portable(how, n)">
  % if how.dot == "bf16":
  <% real = io.vector("float", n) %>
  total = fma(as_${real}(a & ~0xffff), as_${real}(b & ~0xffff), total);
  return fma(as_${real}(a << 16), as_${real}(b << 16), total);
  % elif how.dot == "s16" and n >= 4:
  #if defined(${{4: "__SSE2__", 8: "__AVX2__", 16: "__AVX512BW__"}[n]})
  total += ${pairs(n)};
  __asm__("" : "+v"(total));  // or the compiler reorders the additions, and runs out of registers
  return total;
  #else
  ${by_shifts(how)}
  #endif
  % else:
  ${by_shifts(how)}
  % endif
</%def>

<%def name="by_shifts(how)">
  <% size = 32 // how.group %>
  % for shift in range(0, 32, size):
  total += ${element("a", how.dot[:2], size, shift)} * ${element("b", how.dot[2:], size, shift)};
  % endfor
  return total;
</%def>

<%def name="element(word, kind, size, shift)" filter="trim">
  (${f"{word} >> {shift} & 255" if kind == "u8" else f"{word} << {32 - size - shift} >> {32 - size}"})
</%def>

## vpmaddwd. OpenCL has no vector of 32 shorts, and the compiler's own types serve every width.
<%def name="pairs(n)" filter="trim">
  <% cast = f"__builtin_astype({{}}, short __attribute__((ext_vector_type({2 * n}))))" %>
  __builtin_ia32_pmaddwd${32 * n}(${cast.format("a")}, ${cast.format("b")})
</%def>
