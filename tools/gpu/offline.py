"""Compile a kernel for a GPU that is not present, and read what it costs from the assembly."""

from __future__ import annotations

import os
import re
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from primlib.cl.codegen.render import render
from primlib.cl.plan import Launch

CLANG = "clang-15 -x cl -cl-std=CL1.2 -O3 -w -S -Xclang -mlink-builtin-bitcode -Xclang"
# ptxas and nvdisasm come with the dev extra, or with CUDA.
PATH = os.pathsep.join([f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin", *os.get_exec_path()])
PRODUCTS = re.compile(r"FFMA|HMMA|v_(pk_)?fmac?_f32")


@dataclass(frozen=True)
class Resources:
    registers: int
    spills: int  # bytes of each work-item's private memory that are not in registers
    local_memory: int
    loop: list[str]  # the instructions of the loop with the most products

    def fma_share(self, packed: int = 2) -> float:
        """Of the loop's instructions. AMD packs two FMAs into one, which counts as `packed` instructions."""
        extra = (packed - 1) * sum("v_pk_fma" in line for line in self.loop)
        return (_products(self.loop) + extra) / max(1, len(self.loop) + extra)


def for_nvidia(launch: Launch) -> Resources:
    target = "/usr/lib/clc/nvptx64--nvidiacl.bc -target nvptx64--nvidiacl -march=sm_80"
    ptx = _run(f"{CLANG} {target} -Xclang -target-feature -Xclang +ptx70 - -o -", render(launch, aligned=True))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        log = _run(f"ptxas -v -arch=sm_90a {launch.options.replace('-cl-nv-', '-')} k.ptx -o k.cubin", cwd=folder)
        code = _run("nvdisasm -c -ndf k.cubin", cwd=folder)
    figures = (_total(pattern, log) for pattern in (r"Used (\d+) reg", r"(\d+) bytes stack", r"(\d+) bytes smem"))
    return Resources(*figures, _hottest_loop(code))


def for_amd(launch: Launch) -> Resources:
    target = "/usr/lib/clc/amdgcn--amdhsa.bc -target amdgcn--amdhsa -mcpu=gfx90a -nogpulib"
    code = _run(f"{CLANG} {target} - -o -", render(launch, aligned=True))
    fields = ("vgpr_count", "private_segment_fixed_size", "group_segment_fixed_size")
    return Resources(*(_total(rf"\.{field}: +(\d+)", code) for field in fields), _hottest_loop(code))


COMPILERS = {"h100": for_nvidia, "mi210": for_amd}


def _run(command: str, text: str = "", cwd: str | None = None) -> str:
    done = subprocess.run(
        command.split(), input=text, cwd=cwd, env=os.environ | {"PATH": PATH}, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return done.stdout or done.stderr


def _total(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text)))


def _hottest_loop(code: str) -> list[str]:
    """Of the spans from a label to a branch back to it, the longest of those with the most products."""
    labels: dict[str, int] = {}
    instructions: list[str] = []
    loops = [[]]
    for line in code.splitlines():
        line = re.sub(r"/\*.*?\*/|//.*|;.*", "", line).strip()
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif re.match(r"[@A-Za-z]", line):
            instructions.append(line)
            target = re.search(r"(?:BRA|branch)\S*\s.*?(\.L\w+)", line)
            if target and target[1] in labels:
                loops.append(instructions[labels[target[1]] :])
    return max(loops, key=lambda loop: (_products(loop), len(loop)))


def _products(loop: list[str]) -> int:
    return sum(bool(PRODUCTS.search(line)) for line in loop)
