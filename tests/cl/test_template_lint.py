import pytest

from primlib.cl.codegen.templates import FOLDER
from tests.cl.template_lint import faults, main, report

TEMPLATE_NAMES = sorted(path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.mako"))


@pytest.mark.parametrize("name", TEMPLATE_NAMES)
def test_a_template_keeps_the_rules(name):
    assert report(FOLDER / name) == []


def commented(comment, body):
    return f'{comment}\n<%def name="f()">\n{body}\n</%def>'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${a if b else c}", "a conditional expression"),
        ("${f'{a if b else c}'}", "a conditional expression"),
        ("% for a in b:\n${f(lambda: a)}\n% endfor", "a lambda"),
        ("${', '.join(a for a in b)}", "a comprehension"),
        ("${f({a: 1 for a in b})}", "a comprehension"),
        ("${a or 'true'}", "chooses a value"),
        ("${'all' * bool(n)}", "times a flag"),
        ("${flag * [a]}", "times a flag"),
        ("${('a', 'b')[flag]}", "a table of alternatives"),
        ("${(a := 1)}", "an assignment"),
        ('<%walk:loops counts="${a if b else c}"></%walk:loops>', "a conditional expression"),
        ('<%call expr="f(a or b)"></%call>', "chooses a value"),
        ('## Does it. Reads: nothing.\n<%def name="f(a=lambda: 1)"></%def>', "a lambda"),
        (commented("## Does it. Reads: nothing.", "${[a for a in b]}"), "a comprehension"),
        ("x" * 121, "121 columns"),
        (commented("", "g();"), "needs a ## comment"),
        (commented("## Does it.", "g();"), "needs a ## comment"),
        (commented("## Reads: nothing.", "g();"), "needs a ## comment"),
        (commented("## Does it. Reads: nothing.\n", "g();"), "needs a ## comment"),
        (commented("## Does it. Reads: a.", "const index_t first_${name} = a;"), "needs `Defines"),
        (commented("## Does it. Reads: a.", "${kind} sums[${n}];"), "needs `Defines"),
        (commented("## Does it. Reads: a.", "static inline void g(int a) {\n}"), "needs `Defines"),
    ],
)
def test_each_rule_is_enforced(text, message):
    ((_, found),) = faults(text)
    assert message in found


@pytest.mark.parametrize(
    "text",
    [
        "% if a and not b:\n${f(a * 2, b[0], a < b and not c) | trim}\n% endif",
        "${f(\n  a,\n  b,\n)}",
        commented("## Does it.\n## Reads: a, b. Defines: c.", "const int c = a + b;"),
        commented("## Does it. Reads: a.", "for (int i = 0; i < 4; ++i) {\n  int b = a;\n}\na = 1;\nreturn a;"),
    ],
)
def test_plain_text_passes(text):
    assert faults(text) == []


def test_the_command_names_the_file_and_the_line(tmp_path, capsys):
    (tmp_path / "bad.cl.mako").write_text("\n${a or b}")
    assert main([str(tmp_path)]) == 1
    assert f"{tmp_path / 'bad.cl.mako'}:2: " in capsys.readouterr().out
