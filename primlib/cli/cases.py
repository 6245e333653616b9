"""What the commands that take problems share: their options, their cases, and plug-ins."""

from __future__ import annotations

import argparse
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from primlib.bench.attributes import ATTRIBUTES
from primlib.bench.case import Case
from primlib.bench.drivers import DRIVERS
from primlib.bench.grammar import expand, sample
from primlib.bench.options import natural
from primlib.bench.overrides import OVERRIDES
from primlib.bench.reproduce import replay
from primlib.bench.tokens import UsageError

_GRAMMAR = """\
Options and problems are benchdnn's, and act from left to right:
  --engine=auto|gpu|opencl|opencl-cpu|cpu[:N]
  --mode=C|P|CP|F|L    check (the default), time, both, time briefly, list
  --batch=FILE         options and problems from a file, or resnet50, vgg19, mobilenet, bert
  --impl=NAME          force an implementation by name, part of a name or glob; also --skip-impl=NAME
  --impl=all           compare every implementation that takes the problem
  -v1, -v2             name each case's plan; list its kernels
  --match=REGEX --reset --start=N --max-ms-per-prb=N --fix-times-per-prb=N --perf-template=TEXT

examples:
  primlib bench --mode=CP --conv --mb=8 --batch=resnet50
  primlib bench --matmul --dt=f32,f16 --attr-post-ops=relu 128x768:768x3072
  primlib dispatch --device-profile=h100 --conv mb32ic64ih56oc64kh3ph1 --source
  primlib tune --replay=application.log

drivers, with their options' defaults:
"""


def add_parser(commands: Any, name: str, purpose: str) -> argparse.ArgumentParser:
    groups = {f"--{own}": driver.options for own, driver in DRIVERS.items()} | {"all": (*ATTRIBUTES, *OVERRIDES)}
    defaults = [f"  {own:12} " + " ".join(f"--{o.name}={o.default}" for o in group) for own, group in groups.items()]
    parser = commands.add_parser(
        name,
        help=purpose,
        usage=f"primlib {name} [OPTION...] --DRIVER [OPTION...] PROBLEM...",
        epilog=_GRAMMAR + "\n".join(defaults),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--plugin", metavar="FILE_OR_MODULE", action="append", default=[], help="load implementations of your own")
    add("--replay", metavar="LOG", type=Path, help="take the problems from a log of PRIMLIB_VERBOSE=profile")
    add("--sample", metavar="N", type=natural, help="take N of the cases, drawn at random")
    add("--seed", metavar="N", type=natural, default=0, help="of the sample; the default is 0")
    add("--shard", metavar="I/N", default="0/1", help="take every Nth case, from the Ith on; I counts from 0")
    return parser


def read_cases(options: argparse.Namespace, arguments: Sequence[str]) -> list[Case]:
    """All input is read, so that a mistake late in a file shows before anything runs."""
    shard = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", options.shard)
    if not shard or int(shard[1]) >= int(shard[2]):
        raise UsageError(f"--shard is {options.shard!r}; it must be I/N, with I from 0 to N - 1")
    for name in options.plugin:
        _load_plugin(name)
    if options.replay:
        every, left_out = replay(options.replay, arguments)
        for reason in left_out:
            warnings.warn(f"left out {reason}", stacklevel=1)
    else:
        every = list(expand(arguments))
        if not every and not any(text.startswith("--batch=") or not text.startswith("-") for text in arguments):
            raise UsageError("there is no problem to run; give one after the options, or --batch=FILE")
    if not every:
        warnings.warn("there is no case: the files hold no problem, or --match leaves none", stacklevel=1)
    if skipped := tuple(dict.fromkeys(pattern for case in every for pattern in case.settings.skip_impl)):
        importlib.import_module("primlib.cl.registry").warn_of_unknown("--skip-impl", skipped)
    drawn = enumerate(every) if options.sample is None else sample(every, options.sample, options.seed).items()
    own, plugins = list(drawn)[int(shard[1]) :: int(shard[2])], tuple(options.plugin)
    return [replace(case, index=index, plugins=plugins) for index, case in own if index >= case.settings.start]


def _load_plugin(name: str) -> None:
    is_file = name.endswith(".py") or os.sep in name
    if is_file and not os.path.isfile(name):
        raise UsageError(f"--plugin={name}: there is no such file")
    try:
        if is_file:
            _import_file(Path(name))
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
