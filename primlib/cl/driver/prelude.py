"""A shorter prelude for PoCL.

PoCL puts clang's declarations of every built-in function, some 12,000, ahead of each program. Parsing them takes longer
than compiling a typical kernel. So a program switches that header off, and brings its own copy, which lacks the
functions that the program never names.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple

OPTION = "-D_OPENCL_H_"  # the header's include guard
INCLUDE = re.compile(r"#\s*include")
_UNGUARD = "#undef _OPENCL_H_\n#undef _CLANG_OPENCL_H\n"  # the second is that of PoCL's additions, in later versions
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"^(\w[\w *]* __ovld [\w *]*?(\w+) ?\([^()#]*\);\n)", re.MULTILINE)
_LIBRARY = re.compile(r"(/.*)/lib(?:64)?/(?:[\w-]+/)?libpocl\.so")
# A source with any of these needs PoCL's own prelude: token pasting and headers can bring names that the text does not
# show, and PoCL redefines the FP_ILOGB macros later.
_NEEDS_WHOLE_PRELUDE = re.compile(rf"##|{INCLUDE.pattern}|FP_ILOGB")


class _HeaderPiece(NamedTuple):
    function: str | None  # the function that it declares; None for text that every program needs
    text: str


def with_prelude(source: str) -> str | None:
    """The text to build with `OPTION`, or None if PoCL's own prelude has to serve."""
    pieces = _pieces()
    if not pieces or _NEEDS_WHOLE_PRELUDE.search(source):
        return None
    named = set(re.findall(r"\w+", source))
    prelude = "".join(text for function, text in pieces if function is None or function in named)
    return f"{_UNGUARD}{prelude}\n#pragma OPENCL EXTENSION all : disable\n#line 1\n{source}"


@functools.cache
def _pieces() -> list[_HeaderPiece]:
    """The header of the PoCL that this process has loaded, cut at its declarations; nothing if it is not found."""
    try:
        header = _inlined(_installation() / "share/pocl/include/_clang_opencl.h")
    except (OSError, ValueError):
        return []
    parts = _DECLARATION.split(header)
    pieces = []
    for between, declaration, function in zip(parts[::3], parts[1::3], parts[2::3]):
        if between.strip():
            pieces.append(_HeaderPiece(None, between))
        pieces.append(_HeaderPiece(function, declaration))
    pieces.append(_HeaderPiece(None, parts[-1]))
    return pieces


def _installation() -> Path:
    """The prefix of the loaded library, such as /usr. No call of OpenCL tells it, but Linux lists the mapped files."""
    [prefix] = set(_LIBRARY.findall(Path("/proc/self/maps").read_text()))
    return Path(prefix)


def _inlined(path: Path) -> str:
    """A header's text without comments, and with the headers that it includes written out."""
    text = _COMMENT.sub("", path.read_text())
    return re.sub(r'#include [<"](.*)[>"]', lambda match: _inlined(path.with_name(match[1])), text)
