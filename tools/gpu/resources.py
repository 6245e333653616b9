"""Compile the kernels that dispatch picks with NVIDIA's, AMD's and Intel's compilers, and report what they cost."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from primlib.bench.parse.case import Case
from primlib.cl.calls import KernelCall, kernel_calls
from primlib.cl.profiles import PROFILES, profile_engine
from tools.gpu.offline import TARGETS, CompileError, Resources
from tools.gpu.suites import cases

DEFAULT_TARGETS = ("sm_86", "sm_90", "gfx90a", "gfx1100", "dg2")
# The problems whose main loops must stay in registers on every target.
REQUIRED = {
    "resnet50": "--conv --dir=FWD_I --dt=f32,f16,u8:s8:u8 --mb=32 --batch=resnet50",
    "mobilenet": "--conv --dir=FWD_I --dt=f32,f16,u8:s8:u8 --mb=32 --batch=mobilenet",
    "convnext": "--conv --dir=FWD_I --dt=f32,f16,u8:s8:u8 --stag=axb,abx g96mb32ic96ih56oc96kh7ph3",
    "bert": "--matmul --dt=f32,f16,u8:s8:u8 --attr-post-ops=gelu_erf 4096x768:768x3072",
    "pool": "--pool --dir=FWD_I --dt=f32,f16,u8 --tag=axb,abx mb32ic64ih112oh56kh3sh2ph1 --alg=avg_np mb32ic2048ih7kh7",
    "lrn": "--lrn --dir=FWD_I,BWD_D --dt=f32,f16 --tag=axb,abx mb32ic96ih55",
    "attention": "--attention --dt=f32,f16 96x1024x64:96x1024x64:96x1024x64 32x1024x128:32x1024x128:32x1024x128",
}
COLUMNS = "target | problem | kernel | registers | spilled bytes | private accesses in loop | local bytes | loop | FMA"


@dataclass(frozen=True)
class Finding:
    problem: str
    implementation: str
    label: str  # of the plan
    call: KernelCall
    resources: Resources


def survey(target: str, problems: Iterable[Case]) -> Iterator[Finding]:
    """What each kernel of each case's plan costs. A source that has been compiled already is left out."""
    profile = TARGETS[target].profile
    seen = set()
    for case in problems:
        pd = case.primitive_desc(profile_engine(profile))
        for call in kernel_calls(pd.chosen_plan, PROFILES[profile]):
            if call.source not in seen:
                seen.add(call.source)
                resources = TARGETS[target].compile(call)
                yield Finding(case.repro, pd.impl_name, pd.chosen_plan.label, call, resources)


def _row(target: str, finding: Finding) -> str:
    found = finding.resources
    kernel = f"{finding.implementation} {finding.label} {finding.call.name}"
    registers = f"{found.registers}, SIMD{found.simd}" if found.simd else found.registers
    special = ", ".join(f"{count} {name}" for name, count in found.matrix_or_dot.items())
    cells = target, finding.problem, kernel, registers, found.spills, found.private_in_loop, found.local_memory
    return " | ".join(map(str, ("", *cells, len(found.loop), f"{found.fma_share():.0%}", special, ""))).strip()


def _dump(finding: Finding, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".cl").write_text(finding.call.source)
    stem.with_suffix(".s").write_text(finding.resources.assembly)
    stem.with_suffix(".loop.s").write_text("\n".join([*finding.resources.loop, ""]))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tools/gpu-offline", description=__doc__, allow_abbrev=False)
    parser.epilog = "Other arguments are primlib bench's. The status is 1 if a main loop uses private memory."
    parser.add_argument("--target", choices=TARGETS, action="append", help=f"default: {' '.join(DEFAULT_TARGETS)}")
    parser.add_argument("--suite", choices=REQUIRED, action="append", help="without problems, the default is each")
    parser.add_argument("--source", type=Path, help="compile this file of OpenCL C, and no problems")
    parser.add_argument("--dump", type=Path, metavar="FOLDER", help="write each source, assembly and main loop there")
    return parser


def _findings(target: str, options: argparse.Namespace, arguments: list[str]) -> Iterator[Finding]:
    if options.source:
        source = options.source.read_text()
        call = KernelCall(options.source.stem, source, "-cl-std=CL1.2", (), (), (), "uint32", (), (), True, True)
        return iter([Finding(options.source.name, "", "", call, TARGETS[target].compile(call))])
    suites = options.suite or ([] if arguments else REQUIRED)
    lines = [REQUIRED[suite] for suite in suites] + [" ".join(arguments)] * bool(arguments)
    return survey(target, cases("\n".join(lines)))


def main() -> int:
    options, arguments = _parser().parse_known_args()
    print(f"| {COLUMNS} | matrix or dot instructions |\n{'|---' * 10}|")
    failures = 0
    for target in options.target or DEFAULT_TARGETS:
        try:
            for number, finding in enumerate(_findings(target, options, arguments)):
                print(_row(target, finding), flush=True)
                failures += finding.resources.private_in_loop > 0
                if options.dump:
                    _dump(finding, options.dump / f"{target}-{number}-{finding.call.name}")
        except CompileError as error:
            raise SystemExit(f"{target}: {error}") from None
    if failures:
        print(f"{failures} kernels use private memory in their main loop")
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
