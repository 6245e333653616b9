"""The `primlib` command."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import warnings
from collections.abc import Sequence

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.syntax import Syntax

from primlib import __version__
from primlib.bench import report
from primlib.bench.attributes import ATTRIBUTES
from primlib.bench.case import Case, Skipped
from primlib.bench.drivers import DRIVERS
from primlib.bench.grammar import expand, sample
from primlib.bench.options import natural
from primlib.bench.runner import run_cases
from primlib.bench.tokens import UsageError
from primlib.dispatch import dispatch
from primlib.engine import Engine
from primlib.errors import Error, InvalidArgument, Unimplemented
from primlib.primitive import Primitive

_GRAMMAR = """\
Options and problems are benchdnn's, and act from left to right:
  --engine=auto|gpu|opencl|opencl-cpu|cpu[:N]
  --mode=C|P|CP|F|L    check (the default), time, both, time briefly, list
  --batch=FILE         options and problems from a file, or resnet50, vgg19, mobilenet, bert
  --impl=NAME          force an implementation; also --skip-impl=NAME
  --match=REGEX --reset --start=N --max-ms-per-prb=N --fix-times-per-prb=N --perf-template=TEXT -v1

examples:
  primlib bench --mode=CP --conv --mb=8 --batch=resnet50
  primlib bench --matmul --dt=f32,f16 --attr-post-ops=relu 128x768:768x3072
  primlib dispatch --device-profile=h100 --conv mb32ic64ih56oc64kh3ph1 --source

drivers, with their options' defaults:
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0 if nothing failed, 1 on a failure, 2 on a usage error."""
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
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
    commands.add_parser("devices", help="list the OpenCL devices").set_defaults(run=_devices)
    groups = {f"--{name}": driver.options for name, driver in DRIVERS.items()} | {"all": ATTRIBUTES}
    defaults = [f"  {name:10} " + " ".join(f"--{o.name}={o.default}" for o in group) for name, group in groups.items()]

    def add(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=purpose,
            usage=f"primlib {name} [OPTION...] --DRIVER [OPTION...] PROBLEM...",
            epilog=_GRAMMAR + "\n".join(defaults),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    bench = add("bench", "verify and time problems")
    bench.add_argument("--json", metavar="FILE", help="also write one JSON object per line and case")
    bench.add_argument("--sample", metavar="N", type=natural, help="run N of the cases, drawn at random")
    bench.add_argument("--seed", type=natural, default=0, help="of the sample; the default is 0")
    bench.set_defaults(run=_bench)
    explain = add("dispatch", "show which implementation takes a problem, and why not the others")
    explain.add_argument("--source", action="store_true", help="print the chosen implementation's OpenCL C")
    explain.add_argument("--device-profile", metavar="NAME", help="plan for an absent device, such as h100")
    explain.set_defaults(run=_dispatch)
    return parser


def _cases(arguments: Sequence[str]) -> list[Case]:
    """All of them, so that a mistake late in a file shows before anything runs."""
    cases = list(expand(arguments))
    if not cases and not any(text.startswith("--batch=") or not text.startswith("-") for text in arguments):
        raise UsageError("there is no problem to run; give one after the options, or --batch=FILE")
    if not cases:
        warnings.warn("there is no case: the batch files hold no problem, or --match leaves none", stacklevel=1)
    return cases


def _bench(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    every = _cases(arguments)
    cases = dict(enumerate(every)) if options.sample is None else sample(every, options.sample, options.seed)
    cases = {index: case for index, case in cases.items() if index >= case.settings.start}
    if any(
        Engine(kind) == Engine("cpu") for kind in {c.settings.engine for c in cases.values() if c.settings.is_timed}
    ):
        warnings.warn("this times the NumPy reference; the fast way to use a CPU is --engine=opencl-cpu", stacklevel=1)
    summary, console = report.Summary(), Console(stderr=True, soft_wrap=True)
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        auto_refresh=False,  # its thread would disturb the timings
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty() or all(case.settings.mode == "L" for case in cases.values()),
    )
    saving = contextlib.nullcontext() if options.json is None else open(options.json, "w", encoding="utf-8")  # noqa: SIM115
    with saving as saved, contextlib.nullcontext() if progress.disable else progress:
        task = progress.add_task("", total=len(cases))
        for index, result in zip(cases, run_cases(cases.values())):
            summary.add(result)
            print(*report.lines(index, result), sep="\n", flush=True)
            if saved:
                print(json.dumps(report.record(index, result)), file=saved, flush=True)
            progress.update(task, advance=1, description=f"{summary.failed} failed", refresh=True)
    print(*summary.lines(), sep="\n")
    return int(summary.failed > 0)


def _dispatch(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    cases, profile, failed = _cases(arguments), None, False
    if options.device_profile is not None:
        from primlib.cl.profiles import profile_engine

        if any(case.settings.engine for case in cases):
            raise UsageError("--device-profile stands in for an engine; give it or --engine, not both")
        profile = profile_engine(options.device_profile)
    for case in cases:
        engine = profile or Engine(case.settings.engine)
        print(case.repro)
        try:
            failed |= not _explain(case, engine, options.source)
        except (Skipped, Unimplemented) as error:
            print(f"  {error}")
            failed |= isinstance(error, Unimplemented)
        except InvalidArgument as error:
            raise UsageError(f"{case.where}{case.problem.text}: {error}") from None
    return int(failed)


def _explain(case: Case, engine: Engine, with_source: bool) -> bool:
    """Print the dispatch report, and return whether an implementation takes the case."""
    answers = dispatch(engine, case.op, case.attr, impl=case.forced_impl(engine))
    print(answers)
    taken = any(entry.status == "chosen" for entry in answers.entries)
    if taken and with_source:
        source = _source(case, engine)
        if sys.stdout.isatty():
            Console().print(Syntax(source, "c", background_color="default", word_wrap=True))
        else:
            print(source)
    return taken


def _source(case: Case, engine: Engine) -> str:
    """Rendered on a stand-in for the device, which compiles nothing."""
    if engine.backend.device is None:
        return "// The NumPy reference has no OpenCL source."
    from primlib.cl.profiles import ProfileBackend

    return Primitive(case.primitive_desc(Engine._on(ProfileBackend(engine.backend.device)))).source


def _devices(options: argparse.Namespace, arguments: Sequence[str]) -> int:
    from primlib.cl.driver import INSTALL_HINT, describe, find_devices

    if arguments:
        raise UsageError(f"{arguments[0]}: devices takes no arguments")
    devices = [describe(handle) for handle in find_devices()]
    for index, device in enumerate(devices):
        among_its_kind = sum(other.is_cpu == device.is_cpu for other in devices[:index])
        facts = {
            "engine": f"opencl:{index} or {'opencl-cpu' if device.is_cpu else 'gpu'}:{among_its_kind}",
            "driver": device.driver,
            "kernel family": device.family if device.is_cpu else f"{device.family}, with tiles for {device.vendor}",
            "compute units": device.compute_units,
            "vector registers": device.is_cpu and f"{device.vector_registers} of {device.lanes} floats",
            "compute capability": device.compute_capability / 10,
            "largest group": f"{device.max_group} work-items",
            "local memory": f"{device.local_memory >> 10} KiB",
            "cache": f"{device.cache >> 10} KiB",
            "largest buffer": f"{device.max_allocation >> 20} MiB",
        }
        print(device.name + (" (the default)" if index == 0 else ""))
        print(*(f"  {name:19} {value}" for name, value in facts.items() if value), sep="\n")
    print("NumPy reference\n  engine              cpu")
    if not devices:
        print(f"There is no OpenCL device, so only the slow reference runs. To get one, {INSTALL_HINT}")
    return 0
