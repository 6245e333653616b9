"""The `primlib` command.

Each subcommand is a module with two functions: `add_command` declares its flags, and `run` returns its exit status.
"""

from __future__ import annotations

import argparse
import atexit
import contextlib
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from types import ModuleType

from primlib import __version__
from primlib.bench.text import printable
from primlib.errors import Error

COMMANDS = ("devices", "bench", "dispatch", "tune", "run", "compile")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line. The status is 0 if nothing failed, 1 on a failure, 2 on a usage error, 130 after Ctrl-C."""
    sys.stdout = sys.stdout or io.StringIO()  # a stream is None if the caller has closed it
    sys.stderr = sys.stderr or io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the terminal's encoding lacks
    atexit.register(gc.freeze)  # the garbage collections at exit would take tenths of a second
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:
        return 1
    except (Error, OSError) as error:
        _complain(str(error))
        return 2
    except KeyboardInterrupt:
        return 130


def _run(arguments: Sequence[str]) -> int:
    try:
        names_a_command = bool(arguments) and arguments[0] in COMMANDS
        parser = _parser(arguments[:1] if names_a_command else COMMANDS)
        if not arguments:
            parser.exit(2, parser.format_help())
        options, rest = parser.parse_known_args(arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
            return options.run(options, rest)
    finally:
        _flush()


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        raise


def _complain(message: str) -> None:
    with contextlib.suppress(OSError):
        print("primlib:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    """Make a parser that knows the named subcommands."""
    parser = argparse.ArgumentParser("primlib", description="Deep-learning primitives on OpenCL.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = _import_command(name)
        module.add_command(commands).set_defaults(run=module.run)
    return parser


def _import_command(name: str) -> ModuleType:
    """Import one subcommand, so that none pays for what the others need."""
    if name == "devices":
        from primlib.cli import devices

        return devices
    if name == "bench":
        from primlib.cli import bench

        return bench
    if name == "dispatch":
        from primlib.cli import dispatch

        return dispatch
    if name == "tune":
        from primlib.cli import tune

        return tune
    if name == "compile":
        from primlib.cli import compile

        return compile
    from primlib.cli import run

    return run
