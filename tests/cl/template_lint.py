"""The rules that keep kernel templates readable: python -m tests.cl.template_lint FILE_OR_FOLDER...

A template spells out a plan, so its expressions take no decisions. Its defs pass C variables to each other by name, so
each def says which names it reads and defines.
"""

import ast
import re
import sys
from pathlib import Path

from mako import parsetree
from mako.lexer import Lexer

MAX_COLUMNS = 120
REFUSED_NODES = {
    ast.IfExp: "a conditional expression",
    ast.Lambda: "a lambda",
    ast.NamedExpr: "an assignment",
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), "a comprehension"),
}
DEF_COMMENT = re.compile(r"\S.* Reads: .+\.")
# A C statement that declares a variable or a function. Each ${} has become the word VALUE.
DECLARATION = re.compile(r"(?!return\b|else\b|goto\b)(\w+ )+\**\w+(\[.*\])?( = |;|, |\(.*\) \{$)")


def faults(text):
    """Each place where the template breaks a rule, as a line number and a message."""
    found = list(_long_lines(text))
    for node in _descendants(Lexer(text).parse()):
        for code in _expressions(node):
            found += [(node.lineno, f"${{}} holds {what}; let the planner decide") for what in _decisions(code)]
        if isinstance(node, parsetree.DefTag):
            found += [(node.lineno, message) for message in _comment_faults(node, text.splitlines())]
    return sorted(set(found))


def _long_lines(text):
    for number, line in enumerate(text.splitlines(), 1):
        if len(line) > MAX_COLUMNS:
            yield number, f"the line has {len(line)} columns; the limit is {MAX_COLUMNS}"


def _children(node):
    """Mako lists the nodes inside a `% for` or `% if` under the enclosing tag too, so control lines are leaves."""
    return node.nodes if isinstance(node, (parsetree.TemplateNode, parsetree.Tag)) else []


def _descendants(node):
    for child in _children(node):
        yield child
        yield from _descendants(child)


def _expressions(node):
    """The Python that a node holds in ${} or in a tag's attributes."""
    if isinstance(node, parsetree.Expression):
        yield node.text
    elif isinstance(node, parsetree.Tag):
        for value in node.attributes.values():
            yield from (part.text for part in Lexer(value).parse().nodes if isinstance(part, parsetree.Expression))
        if isinstance(node, parsetree.CallTag):
            yield node.attributes["expr"]
        if isinstance(node, parsetree.DefTag):
            signature = ast.parse(f"def {node.attributes['name']}: pass").body[0].args
            yield from map(ast.unparse, signature.defaults)


def _decisions(code):
    for node in ast.walk(ast.parse(f"({code}\n)")):
        if type(node) in REFUSED_NODES:
            yield REFUSED_NODES[type(node)]
        elif isinstance(node, ast.BoolOp) and not all(map(_is_test, node.values)):
            yield "`and` or `or` that chooses a value"
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            if _is_sequence(node.left) or _is_sequence(node.right):
                yield "a string or list times a flag"
        elif isinstance(node, ast.Subscript) and isinstance(node.value, (ast.Tuple, ast.List, ast.Dict)):
            yield "a table of alternatives"


def _is_test(node):
    is_negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_negation or isinstance(node, (ast.Compare, ast.BoolOp))


def _is_sequence(node):
    is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_string or isinstance(node, (ast.JoinedStr, ast.List, ast.Tuple))


def _comment_faults(tag, lines):
    comment = _comment_above(lines, tag.lineno)
    if not DEF_COMMENT.fullmatch(comment):
        yield f"def {tag.name} needs a ## comment that says what it does and ends in `Reads: a, b.`"
    elif "Defines: " not in comment.partition("Reads: ")[2] and (statement := _first_declaration(tag)):
        yield f"def {tag.name} declares a C name in `{statement}`; its comment needs `Defines: c.` after `Reads:`"


def _comment_above(lines, number):
    comment = []
    for line in reversed(lines[: number - 1]):
        if not line.lstrip().startswith("##"):
            break
        comment.insert(0, line.strip().removeprefix("##").strip())
    return " ".join(comment)


def _first_declaration(tag):
    """The first C statement of a def that declares a name outside all braces, where the def's caller can see it."""
    pieces = []
    for node in tag.nodes:
        if isinstance(node, parsetree.Text):
            pieces.append(node.content)
        elif isinstance(node, parsetree.Expression):
            pieces.append("VALUE")
    depth = 0
    for line in "".join(pieces).splitlines():
        code = line.partition("//")[0].strip()
        if depth == 0 and DECLARATION.match(code):
            return code
        depth += code.count("{") - code.count("}")
    return None


def report(path):
    return [f"{path}:{number}: {message}" for number, message in faults(path.read_text(encoding="utf-8"))]


def main(arguments):
    paths = []
    for given in map(Path, arguments):
        paths += sorted(given.rglob("*.mako")) if given.is_dir() else [given]
    lines = [line for path in paths for line in report(path)]
    print("\n".join([*lines, f"{len(lines)} faults in {len(paths)} templates"]))
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
