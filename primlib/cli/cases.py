"""What the commands that take problems share: their options, their cases, and plug-ins."""

from __future__ import annotations

import argparse
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import textwrap
import traceback
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from primlib.bench.drivers import SPELLED
from primlib.bench.overrides import OVERRIDES
from primlib.bench.parse.attributes import ATTRIBUTES
from primlib.bench.parse.grammar import Script
from primlib.bench.parse.options import Option
from primlib.bench.parse.tokens import expand_home
from primlib.bench.reproduce import replay
from primlib.bench.selection import Selection
from primlib.bench.settings import Settings
from primlib.bench.text import UsageError
from primlib.cli import flags
from primlib.runtime.engine import Engine

_EXAMPLES = """\
examples:
  primlib bench --conv mb1ic64ih56oc64kh3ph1
  primlib bench --mode=CP --conv --mb=8 --batch=resnet50
  primlib bench --matmul --dt=f32,f16 --attr-post-ops=relu 128x768:768x3072
  primlib dispatch --device-profile=h100 --conv mb32ic64ih56oc64kh3ph1 --source
  primlib tune --replay=application.log
"""
_GRAMMAR = """\
benchdnn's options, which act from left to right on the problems after them:
  --engine=KIND[:N]     auto, gpu, opencl, opencl-cpu, or cpu for NumPy
  --mode=MODE           C checks (the default), P times, CP does both, F times
                        briefly, S times one run, L lists, I only creates,
                        R only runs, B checks that two runs agree bit for bit
  --batch=FILE          include a file, or resnet50, vgg19, mobilenet or bert
  --impl=NAME           force an implementation by name, part of a name or glob
  --impl=all            compare every implementation that takes the problem
  --skip-impl=NAME      leave an implementation out
  -v1, -v2              name each case's plan; also list its kernels
  --match=REGEX --reset --start=N
  --max-ms-per-prb=N --fix-times-per-prb=N --perf-template=TEXT

drivers, each with a problem and its options' defaults; --dt=f32,f16 runs both:"""


def add_parser(commands: Any, name: str, purpose: str) -> argparse.ArgumentParser:
    drivers = [_driver_help(f"--{own}", driver.example, driver.options) for own, driver in SPELLED.items()]
    parser = commands.add_parser(
        name,
        help=purpose,
        usage=f"primlib {name} [OPTION...] --DRIVER [OPTION...] PROBLEM...",
        description=f"{purpose[0].upper()}{purpose[1:]}.\n\n{_EXAMPLES}",
        epilog="\n".join([_GRAMMAR, *drivers, _driver_help("every driver", "", (*ATTRIBUTES, *OVERRIDES))]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--plugin", metavar="FILE_OR_MODULE", action="append", default=[], help="load implementations of your own")
    add("--replay", metavar="LOG", type=flags.path, help="take the problems from a log of PRIMLIB_VERBOSE=profile")
    add("--sample", metavar="N", type=flags.natural, help="take N of the cases, drawn at random")
    add("--seed", metavar="N", type=flags.natural, default=0, help="of the sample; the default is 0")
    add("--shard", metavar="I/N", default="0/1", help="take every Nth case, from the Ith on; I counts from 0")
    return parser


def _driver_help(title: str, example: str, options: Sequence[Option]) -> str:
    defaults = " ".join(f"--{option.name}={option.default}" for option in options if not option.unbuilt)
    lines = textwrap.wrap(defaults, 73, break_on_hyphens=False)
    return "\n      ".join([f"  {title} {example}".rstrip(), *lines])


def read_cases(options: argparse.Namespace, arguments: Sequence[str]) -> Selection:
    shard = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", options.shard)
    if not shard or int(shard[1]) >= int(shard[2]):
        raise UsageError(f"--shard is {options.shard!r:.40}; it must be I/N, with I from 0 to N - 1")
    for name in options.plugin:
        _load_plugin(name)
    scripts = replay(options.replay, arguments) if options.replay else [Script(arguments)]
    every_nth = slice(int(shard[1]), None, int(shard[2]))
    cases = Selection(scripts, options.sample, options.seed, every_nth, tuple(options.plugin))
    if not options.replay:
        if all(text.startswith("-") and not text.lower().startswith("--batch=") for text in arguments):
            raise UsageError("there is no problem to run; give one after the options, or --batch=FILE")
        scripts[0].warn_of_idle_options()
    if not cases.total:
        warnings.warn("there is no case: the files hold no problem, or --match leaves none", stacklevel=1)
    elif not cases.count:
        warnings.warn(f"there is no case: --sample, --shard and --start leave none of {cases.total}", stacklevel=1)
    if skipped := tuple(dict.fromkeys(pattern for settings in cases.settings for pattern in settings.skip_impl)):
        importlib.import_module("primlib.cl.registry").warn_of_unknown("--skip-impl", skipped)
    return cases


def open_engines(settings: Iterable[Settings]) -> dict[str | None, Engine]:
    """By the text of --engine. A missing device shows here, before anything is run or written."""
    return {kind: Engine(kind) for kind in dict.fromkeys(each.engine for each in settings)}


def _load_plugin(name: str) -> None:
    is_file = name.endswith(".py") or os.sep in name
    if is_file and not os.path.isfile(expand_home(name)):
        raise UsageError(f"--plugin={name}: there is no such file")
    try:
        if is_file:
            _import_file(expand_home(name))
        else:
            importlib.import_module(name)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f"{frames[0].filename}:{frames[0].lineno}: " if frames else ""
        raise UsageError(f"--plugin={name}: {where}{type(error).__name__}: {error}") from None


def _import_file(path: Path) -> None:
    loader = importlib.machinery.SourceFileLoader(f"primlib_plugin_{path.stem}", str(path))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    spec.has_location = True
    sys.modules[loader.name] = module = importlib.util.module_from_spec(spec)  # where dataclasses look for it
    loader.exec_module(module)
