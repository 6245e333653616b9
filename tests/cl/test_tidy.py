from textwrap import dedent

import pytest

from primlib.cl.codegen.tidy import indented, simplified


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("x = a[i * 1 + 0] + (n + 0) / 1;", "x = a[i] + (n);"),
        ("x = i * 16 + 0x7f + 0.0f + y * 1.5f + 0 * z / 10;", None),
        ("if (true) f();", "f();"),
        ("if (true) f();\nelse g();", None),
        ("if (true) {\n  if (true) {\n    f();\n  }\n}", "{\n  {\n    f();\n  }\n}"),
        ("if (true) {\n  f();\n} else {\n  g();\n}", None),
        ("if (true) {\n  f();\n}\nelse g();", None),
        ("f();\nif (!(true)) continue;\ng();", "f();\ng();"),
        ("const index_t a = 2; f();\nconst index_t b[] = {1};", None),
        ("for (;;)\n  if (!(true)) continue;\ng();", None),
        ("const index_t a = 2, b = min(a, c), d = 3;\nconst index_t e = b;\nf(d);", "const index_t d = 3;\n\nf(d);"),
    ],
)
def test_only_what_changes_nothing_is_dropped(text, want):
    assert simplified(text) == (want or text) + "\n"


def test_a_body_without_braces_is_indented():
    want = """\
        void f(
          int n
        ) {
          for (;;)
            #pragma unroll
            for (;;) {
              if (n)  // a comment's bracket (
                g();
            }

          // Then the rest.
          g();
        }
    """
    assert indented(dedent(want).replace(";) {", ";)\n{").replace("\n\n", "\n")) == dedent(want)
