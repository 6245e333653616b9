"""Check that the bench tool reads all of benchdnn's input files, and every command line in its manual.

    python -m tools.benchdnn_inputs ONEDNN/tests/benchdnn [DRIVER...]

Nothing is run. Files and lines of the drivers that primlib lacks are counted, but not read.
"""

from __future__ import annotations

import argparse
import collections
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from primlib.bench.drivers import BENCHDNN_DRIVERS, DRIVERS_AND_ALIASES
from primlib.bench.parse.grammar import Script
from primlib.bench.parse.selection import CaseSelection
from primlib.errors import Error

ABSENT_FLAGS = {f"--{name}" for name in BENCHDNN_DRIVERS if name not in DRIVERS_AND_ALIASES}
_COMMAND = re.compile(r"^\s*(?:\$ )?(?:\S*/)?benchdnn (-.*)", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\[[a-zA-Z-]+\]|\.\.\.")  # such a line shows a form, and is not a command


def input_files(drivers: Sequence[str]) -> Iterator[list[str]]:
    """Yield the arguments that run each file under inputs/, whose folder names its driver."""
    for path in sorted(Path("inputs").glob("*/**/*")):
        if path.is_file() and (not drivers or path.parts[1] in drivers):
            yield [f"--{path.parts[1]}", f"--batch={path}"]


def manual_lines() -> Iterator[list[str]]:
    """Yield the arguments of each command in the manual."""
    for page in sorted([*Path().glob("*.md"), *Path("doc").glob("*.md")]):
        text = page.read_text(encoding="utf-8").replace("\\\n", " ")
        for line in _COMMAND.findall(text):
            if not _PLACEHOLDER.search(line):
                yield shlex.split(line, comments=True)


def check(title: str, commands: Iterator[list[str]]) -> bool:
    """Read each command, print those that are refused and then the counts, and say whether all is well."""
    counts: collections.Counter[str] = collections.Counter()
    for arguments in commands:
        if ABSENT_FLAGS.intersection(arguments):
            counts["absent"] += 1
            continue
        try:
            counts["cases"] += CaseSelection([Script(arguments)]).total
            counts["read"] += 1
        except Error as error:
            counts["refused"] += 1
            print(f"{shlex.join(arguments)}\n    {error}", flush=True)
    read = f"{counts['read']} read, with {counts['cases']} cases"
    print(f"{title}: {read}; {counts['refused']} refused; {counts['absent']} of drivers that primlib lacks")
    return counts["read"] > 0 and not counts["refused"]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m tools.benchdnn_inputs", description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="oneDNN's tests/benchdnn, which holds inputs/ and doc/")
    parser.add_argument("drivers", nargs="*", metavar="DRIVER", help="read only the files of these")
    options = parser.parse_args(arguments)
    folder = options.folder
    if not (folder / "inputs").is_dir():
        parser.error(f"{folder} has no folder inputs/")
    os.chdir(folder)  # the manual's paths start here
    verdicts = [check("command lines", manual_lines()), check("input files", input_files(options.drivers))]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
