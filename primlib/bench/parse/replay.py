"""The option --replay, which takes its problems from what an application logged under PRIMLIB_VERBOSE=profile."""

from __future__ import annotations

import collections
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from primlib.bench.parse.grammar import Script
from primlib.bench.parse.tokens import saved_words
from primlib.bench.text import UsageError, numbered_lines
from primlib.runtime import verbose

# A profile line ends in bench's arguments, or in the reason why there are none.
_ENDING = re.compile(f"{verbose.ARGUMENTS}(?P<arguments>.+)|{verbose.NO_ARGUMENTS}(?P<reason>.+)")
_OPTION = re.compile("(?i)-v[0-9]|--(?!batch=).*=")


def replay(log: Path, options: Sequence[str]) -> list[Script]:
    """Make a script, under `options`, for each distinct problem of the log.

    A problem that first ran on line 7, and ran 3 times in all, gets the name `line7*3`.
    """
    for word in options:
        if not _OPTION.match(word):
            raise UsageError(f"{word}: the log gives the drivers and the problems; --replay takes only options")
    line_numbers = collections.defaultdict(list)
    for number, line in numbered_lines(log):
        ending = _ENDING.search(line.partition("primlib:profile: ")[2])
        if ending:
            line_numbers[ending["arguments"], ending["reason"]].append(number)
    if not line_numbers:
        raise UsageError(f"{log} has no profile line; save standard error under PRIMLIB_VERBOSE=profile, as UTF-8")
    scripts = []
    for (arguments, reason), numbers in line_numbers.items():
        where = f"{log}:{numbers[0]}: "
        if reason:
            warnings.warn(f"left out {where}{reason}", stacklevel=1)
        else:
            scripts.append(_script(arguments, options, f"line{numbers[0]}*{len(numbers)}", where))
    return scripts


def _script(arguments: str, options: Sequence[str], name: str, where: str) -> Script:
    try:
        *logged_options, problem = saved_words(arguments)
        script = Script([*logged_options, *options, f"{problem}_n{name}"])
        list(script.sweeps())  # reads it all here, so that an error names the log's line
    except ValueError as error:
        raise UsageError(f"{where}{error}") from None
    return script
