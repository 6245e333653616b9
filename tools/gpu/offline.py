"""Compile a kernel with a vendor's own compiler, for a GPU that is not present, and read what it costs."""

from __future__ import annotations

import functools
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from primlib.cl.calls import KernelCall
from primlib.cl.profiles import PROFILES
from tools.gpu import toolchains
from tools.gpu.assembly import MATRIX_OR_DOT, PRIVATE_ACCESS, main_loop, products

# ptxas and nvdisasm come with the dev extra, or with CUDA.
PATH = os.pathsep.join([f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin", *os.get_exec_path()])
VENDOR_LIBRARIES = str(Path(__file__).with_name("vendor_libraries.py"))


class CompileError(Exception):
    """A vendor's compiler refused a kernel."""


@dataclass(frozen=True)
class Resources:
    registers: int
    spills: int  # bytes of a work-item's private memory that are not in registers; for Intel, of a thread's
    local_memory: int
    assembly: str
    has_private_arrays: bool = False  # Intel reaches those as it does global memory, so the assembly does not show it
    simd: int = 0  # the work-items that Intel's compiler put in a thread

    @functools.cached_property
    def loop(self) -> list[str]:
        """The instructions of the main loop. If no loop has a product, they are those of the whole kernel."""
        return main_loop(self.assembly)

    @property
    def private_in_loop(self) -> int:
        """The main loop's accesses to private memory. Intel's private arrays count as one."""
        return sum(bool(PRIVATE_ACCESS.search(line)) for line in self.loop) + self.has_private_arrays

    @property
    def matrix_or_dot(self) -> Counter[str]:
        """The main loop's matrix and dot-product instructions."""
        return Counter(found[1] for line in self.loop if (found := MATRIX_OR_DOT.search(line)))

    def fma_share(self) -> float:
        """Of the main loop's instructions. One of AMD's that does two FMAs counts as two."""
        loop = self.loop
        extra = sum("v_pk_fma" in line or line.count("v_dual_fma") == 2 for line in loop)
        return (products(loop) + extra) / max(1, len(loop) + extra)


@dataclass(frozen=True)
class Target:
    profile: str  # the device that kernels are planned for
    toolchain: str
    architecture: str  # as the compiler names it
    compiler: Callable[[str, str, str], Resources]  # takes the source, the options and the architecture

    def compile(self, call: KernelCall) -> Resources:
        return self.compile_source(call.source, call.options)

    def compile_source(self, source: str, options: str = "-cl-std=CL1.2") -> Resources:
        return self.compiler(source, f"{options} {PROFILES[self.profile].build_options}", self.architecture)


def _for_nvidia(source: str, options: str, architecture: str) -> Resources:
    [library] = toolchains.folder("nvidia").glob("usr/lib/*/nvidia/current/libnvidia-nvvm.so.*.*")
    ptx = _run([sys.executable, "-S", VENDOR_LIBRARIES, "nvidia", str(library), architecture, *options.split()], source)
    limits = re.findall(r"-cl-nv(-maxrregcount=\d+)", options)
    # The driver lets a kernel have all the local memory of an H100. ptxas does that only for sm_90a.
    chip = "sm_90a" if architecture == "sm_90" else architecture
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        log = _run(["ptxas", "-v", f"-arch={chip}", *limits, "k.ptx", "-o", "k.cubin"], cwd=folder)
        assembly = _run(["nvdisasm", "-c", "-ndf", "k.cubin"], cwd=folder)
    registers, spills, local = (_total(rf"(\d+) {unit}", log) for unit in ("registers", "bytes stack", "bytes smem"))
    return Resources(registers, spills, local, assembly)


def _for_amd(source: str, options: str, architecture: str) -> Resources:
    folder = toolchains.folder("amd")
    # The library's own precompiled header does not load, so clang declares the built-in functions as it meets them.
    [header] = folder.glob("usr/lib/llvm-15/lib/clang/*.*/include/opencl-c-base.h")
    declarations = ["-Xclang", "-fdeclare-opencl-builtins", "-include", str(header)]
    command = [sys.executable, "-S", VENDOR_LIBRARIES, "amd", str(folder / "lib/libamd_comgr.so"), architecture]
    assembly = _run([*command, *declarations, *options.split()], source)
    fields = ("vgpr_count", "private_segment_fixed_size", "group_segment_fixed_size")
    registers, spills, local = (_total(rf"\.{field}: +(\d+)", assembly) for field in fields)
    return Resources(registers, spills, local, assembly)


def _for_intel(source: str, options: str, architecture: str) -> Resources:
    ocloc = str(toolchains.folder("intel-gpu") / "usr/bin/ocloc")
    command = [ocloc, "compile", "-file", "k.cl", "-device", architecture, "-options", options, "--format", "zebin"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cl").write_text(source)
        dump = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": f"{folder}/dump"}
        _run(command, cwd=folder, variables=toolchains.library_path("intel-gpu") | dump)
        [binary] = Path(folder).glob("*.bin")
        facts = binary.read_bytes().decode("latin-1")  # they are YAML, in a section of the binary
        simd = _total(r"simd_size: +(\d+)", facts)
        attempts = Path(folder, "dump").glob(f"*simd{simd}_*.asm")
        assembly = max(attempts, key=lambda path: path.stat().st_mtime_ns).read_text()  # the last one is kept
    spills = _total(r"usage: +(?:private|single|spill_fill)_space\s+size: +(\d+)", facts)
    has_private_arrays = "private_space" in facts or bool(spills and "scratch space" not in assembly)
    registers, local = _total(r"grf_count: +(\d+)", facts), _total(r"slm_size: +(\d+)", facts)
    return Resources(registers, spills, local, assembly, has_private_arrays, simd)


TARGETS = {
    "sm_86": Target("rtx3060", "nvidia", "sm_86", _for_nvidia),
    "sm_90": Target("h100", "nvidia", "sm_90", _for_nvidia),
    "gfx90a": Target("mi210", "amd", "gfx90a", _for_amd),
    "gfx1100": Target("rx7900", "amd", "gfx1100", _for_amd),
    "dg2": Target("a770", "intel-gpu", "dg2", _for_intel),
    "tgllp": Target("iris-xe", "intel-gpu", "tgllp", _for_intel),
}


def _run(command: list[str], text: str = "", cwd: str | None = None, variables: dict[str, str] | None = None) -> str:
    environment = os.environ | {"PATH": PATH} | (variables or {})
    done = subprocess.run(command, input=text, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(f"the compiler ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout or done.stderr


def _total(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text)))
