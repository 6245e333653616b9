"""Compile the kernels that dispatch picks for NVIDIA and AMD, with no GPU present, and report what they cost."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator

from primlib.bench.parse.case import Case
from primlib.cl.profiles import profile_engine
from tools.gpu.offline import COMPILERS, Resources
from tools.gpu.suites import cases

DEFAULT = "--matmul 4096x4096:4096x4096\n--conv --dir=FWD_I --mb=32 --batch=resnet50"
LEAST_FMA_SHARE = 0.75


def survey(profile: str, problems: Iterable[Case]) -> Iterator[tuple[str, str, Resources]]:
    """The problem, the plan and the resources of each case's first kernel."""
    for case in problems:
        plan = case.primitive_desc(profile_engine(profile)).chosen_plan
        yield case.name or case.repro, plan.label, COMPILERS[profile](plan.launches[0])


def is_lean(resources: Resources) -> bool:
    return not resources.spills and resources.fma_share() >= LEAST_FMA_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/gpu-offline", description=__doc__, allow_abbrev=False)
    parser.epilog = "Other arguments are primlib bench's. Without any, ResNet-50 and a large matmul must be lean."
    parser.add_argument("--profile", choices=COMPILERS, action="append", help="the default is each of them")
    options, problems = parser.parse_known_args()
    failures = 0
    print("| device | problem | plan | registers | spilled bytes | local bytes | loop | FMA | packed FMA as one |")
    print("|---" * 9 + "|")
    for profile in options.profile or COMPILERS:
        for problem, label, found in survey(profile, cases(" ".join(problems) or DEFAULT)):
            cells = profile, problem, label, found.registers, found.spills, found.local_memory, len(found.loop)
            cells += f"{found.fma_share():.0%}", f"{found.fma_share(packed=1):.0%}"
            print(f"| {' | '.join(map(str, cells))} |")
            failures += not problems and not is_lean(found)
    if failures:
        print(f"{failures} kernels spill, or have under {LEAST_FMA_SHARE:.0%} FMA in their main loop")
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
