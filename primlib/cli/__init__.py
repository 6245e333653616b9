"""The `primlib` command. Each module here adds one subcommand."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from primlib import __version__
from primlib.cli import bench, devices, dispatch, run, tune
from primlib.errors import Error


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 if nothing failed, 1 on a failure, 2 on a usage error."""
    options, rest = _parser().parse_known_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"primlib: warning: {message}", file=sys.stderr)
            status = options.run(options, rest)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 1
    except (Error, OSError) as error:
        print(f"primlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("primlib", description="Deep-learning primitives on OpenCL.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (devices, bench, dispatch, tune, run):
        module.add_command(commands).set_defaults(run=module.run)
    return parser
