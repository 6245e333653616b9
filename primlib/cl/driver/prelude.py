"""A shorter prelude for PoCL.

PoCL puts clang's declarations of every built-in function, some 12,000, ahead of each program. Parsing them takes longer
than compiling a typical kernel. So a program switches that header off, and brings its own copy, which lacks the
functions that the program never names.
"""

from __future__ import annotations

import contextlib
import functools
import re
from pathlib import Path

OPTION = "-D_OPENCL_H_"  # the header's include guard
INCLUDE = re.compile(r"#\s*include")
_UNGUARD = "#undef _OPENCL_H_\n#undef _CLANG_OPENCL_H\n"  # the second is that of PoCL's additions, in later versions
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"^(\w[\w *]* __ovld [\w *]*?(\w+) ?\([^()#]*\);\n)", re.MULTILINE)
_LIBRARY = re.compile(r"(/.*)/lib(?:64)?/(?:[\w-]+/)?libpocl\.so")
_UNSAFE = re.compile(
    rf"##|{INCLUDE.pattern}|FP_ILOGB"
)  # names that the text does not show; macros that PoCL redefines later


def with_prelude(source: str) -> str | None:
    """The text to build with `OPTION`, or None if PoCL's own prelude has to serve."""
    pieces = _pieces()
    if not pieces or _UNSAFE.search(source):
        return None
    named = {"", *re.findall(r"\w+", source)}
    prelude = "".join(text for name, text in pieces if name in named)
    return f"{_UNGUARD}{prelude}\n#pragma OPENCL EXTENSION all : disable\n#line 1\n{source}"


@functools.cache
def _pieces() -> list[tuple[str, str]]:
    """The header of the PoCL that this process has loaded. A piece that declares a function has its name.

    There are none if the header cannot be found.
    """
    with contextlib.suppress(OSError, ValueError):
        parts = _DECLARATION.split(_inlined(_installation() / "share/pocl/include/_clang_opencl.h"))
        pieces = []
        for between, declaration, name in zip(parts[::3], parts[1::3], parts[2::3]):
            pieces += [("", between)] * bool(between.strip()) + [(name, declaration)]
        return [*pieces, ("", parts[-1])]
    return []


def _installation() -> Path:
    """The prefix of the loaded library, such as /usr. No call of OpenCL tells it, but Linux lists the mapped files."""
    [prefix] = set(_LIBRARY.findall(Path("/proc/self/maps").read_text()))
    return Path(prefix)


def _inlined(path: Path) -> str:
    text = _COMMENT.sub("", path.read_text())
    return re.sub(r'#include [<"](.*)[>"]', lambda match: _inlined(path.with_name(match[1])), text)
