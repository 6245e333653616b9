"""What `bench`, `dispatch` and `tune` share: their help, their common flags, and reading their cases."""

from __future__ import annotations

import argparse
import re
import sys
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from primlib.bench.drivers import DRIVERS_AND_ALIASES
from primlib.bench.notation.attributes import ATTRIBUTES
from primlib.bench.notation.options import Option
from primlib.bench.notation.overrides import OVERRIDES
from primlib.bench.parse.foreign import names_onednn_kernel
from primlib.bench.parse.grammar import Script
from primlib.bench.parse.replay import replay
from primlib.bench.parse.selection import CaseSelection
from primlib.bench.parse.settings import RunSettings
from primlib.bench.text import UsageError
from primlib.cli import flags
from primlib.cli.output import say
from primlib.cli.plugins import load_plugin
from primlib.runtime.engine import Engine

_EXAMPLES = """\
examples:
  primlib bench --conv mb1ic64ih56oc64kh3ph1
  primlib bench --mode=CP --conv --mb=8 --batch=resnet50
  primlib bench --matmul --dt=f32,f16 --attr-post-ops=relu 128x768:768x3072
  primlib dispatch --device-profile=h100 --conv mb32ic64ih56oc64kh3ph1 --source
  ONEDNN_VERBOSE=1 python app.py > onednn.log; primlib bench --replay=onednn.log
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
  --cold-cache=wei|all  time with the weights, or all arguments, out of the caches
  --match=REGEX --reset --start=N --repeats-per-prb=N --check-ref-impl=true
  --global-impl=NAME --global-skip-impl=NAME
  --max-ms-per-prb=N --fix-times-per-prb=N --perf-template=TEXT

drivers, each with a problem and its options' defaults; --dt=f32,f16 runs both:"""


def add_parser(commands: Any, name: str, purpose: str) -> argparse.ArgumentParser:
    """Add a subcommand that takes problems. argparse reads only the flags here, and leaves the rest to `read_cases`."""
    drivers = [_driver_help(f"--{each.name}", each.example, each.options) for each in DRIVERS_AND_ALIASES.values()]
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
    add("--replay", metavar="LOG", type=flags.path, help="take the problems from a log of primlib's or of oneDNN's")
    add("--sample", metavar="N", type=flags.natural, help="take N of the cases, drawn at random")
    add("--seed", metavar="N", type=flags.natural, default=0, help="of the sample; the default is 0")
    add("--shard", metavar="I/N", default="0/1", help="take every Nth case, from the Ith on; I counts from 0")
    return parser


def _driver_help(title: str, example: str, options: Sequence[Option]) -> str:
    defaults = " ".join(f"--{option.name}={option.default}" for option in options if not option.missing_feature)
    lines = textwrap.wrap(defaults, 73, break_on_hyphens=False)
    return "\n      ".join([f"  {title} {example}".rstrip(), *lines])


def read_cases(options: argparse.Namespace, arguments: Sequence[str]) -> CaseSelection:
    """Load the plug-ins, and read the arguments that argparse has left over, or the log of --replay."""
    shard = _parse_shard(options.shard)
    for name in options.plugin:
        load_plugin(name)
    if options.replay:
        scripts = replay(options.replay, arguments)
    else:
        scripts = [Script(arguments, files_choose_engine=getattr(options, "device_profile", None) is None)]
    cases = CaseSelection(scripts, options.sample, options.seed, shard, tuple(options.plugin))
    if not options.replay:
        if not any(map(_gives_problems, arguments)):
            raise UsageError("there is no problem to run; give one after the options, or --batch=FILE")
        scripts[0].warn_of_idle_options()
    if not cases.total:
        warnings.warn("there is no case: the files hold no problem, or --match leaves none", stacklevel=1)
    elif not cases.count:
        warnings.warn(f"there is no case: --sample, --shard and --start leave none of {cases.total}", stacklevel=1)
    ignored = [option for script in scripts for option in script.ignored]
    ignored += _check_kernel_names(cases.settings)
    if ignored:
        say(f"primlib: note: these have no effect here: {', '.join(dict.fromkeys(ignored))}", file=sys.stderr)
    return cases


def _check_kernel_names(settings: Sequence[RunSettings]) -> list[str]:
    """Warn of an unknown name in --skip-impl, and return the options that name one of oneDNN's kernels."""
    forced = dict.fromkeys(name for each in settings for name in each.impl if names_onednn_kernel(name))
    skipped = dict.fromkeys(name for each in settings for name in each.skip_impl)
    if not forced and not skipped:
        return []
    from primlib.cl.registry import unknown_patterns, warn_of_unknown  # it loads every planner

    warn_of_unknown("--skip-impl", tuple(name for name in skipped if not names_onednn_kernel(name)))
    foreign = [f"--impl={name}" for name in unknown_patterns(forced)]
    return foreign + [f"--skip-impl={name}" for name in unknown_patterns(filter(names_onednn_kernel, skipped))]


def _parse_shard(text: str) -> slice:
    match = re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UsageError(f"--shard is {text!r:.40}; it must be I/N, with I from 0 to N - 1")
    return slice(int(match[1]), None, int(match[2]))


def _gives_problems(argument: str) -> bool:
    return not argument.startswith("-") or argument.lower().startswith("--batch=")


def open_engines(settings: Iterable[RunSettings]) -> dict[str | None, Engine]:
    """Open an engine for each value of --engine. A missing device shows here, before anything is run or written."""
    return {kind: Engine(kind) for kind in dict.fromkeys(each.engine for each in settings)}
