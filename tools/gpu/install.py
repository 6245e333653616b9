"""Install the vendors' compilers and two more OpenCL drivers into a cache folder, or run a command on such a driver.

It needs Debian 12 on x86-64, and micromamba, mamba or conda. It needs no root, and changes nothing outside the folder.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.gpu.toolchains import DEBIAN_LIBRARIES, DRIVERS, NAMES, ROOT, STAMP, driver_variables, is_installed

ATTEMPTS = 3  # of a command that downloads
DEBIAN_RELEASE = "bookworm"
DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
DEBIAN_PACKAGES = {
    "nvidia": "libnvidia-nvvm4",
    "amd": "libclang-common-15-dev",  # for opencl-c-base.h
    "intel-gpu": "intel-opencl-icd libigc1 libigdfcl1 libigdgmm12 libopencl-clang14 libllvmspirvlib14 libllvm14 "
    "libclang-cpp14 libz3-4",
    "rusticl": "mesa-opencl-icd libllvmspirvlib15 libdrm2 libdrm-amdgpu1 libdrm-nouveau2 libdrm-radeon1 libelf1",
}
CONDA_PACKAGES = {"amd": "rocm-comgr=6.3.3 rocm-device-libs"}
WHEELS = {"intel-cpu": "intel-opencl-rt==2026.2.1 intel-cmplr-lib-rt==2026.2.1"}
DRIVER_LIBRARIES = {"rusticl": f"{DEBIAN_LIBRARIES}/libRusticlOpenCL.so.1", "intel-cpu": "lib/libintelocl.so"}


def install(names: list[str]) -> None:
    """Install those of the toolchains that are missing, side by side."""
    missing = [name for name in names if not is_installed(name)]
    with tempfile.TemporaryDirectory() as apt_state, ThreadPoolExecutor(len(NAMES) + 1) as pool:
        needs_debian = any(name in DEBIAN_PACKAGES for name in missing)
        apt = pool.submit(_apt_with_non_free, Path(apt_state)) if needs_debian else None

        def install_one(name: str) -> None:
            target = ROOT / name
            shutil.rmtree(target, ignore_errors=True)  # what an interrupted installation left
            if name in CONDA_PACKAGES:
                _from_conda(CONDA_PACKAGES[name].split(), target)
            if name in WHEELS:
                _from_wheels(WHEELS[name].split(), target)
            if apt and name in DEBIAN_PACKAGES:
                _from_debian(apt.result(), DEBIAN_PACKAGES[name].split(), target)
            if name in DRIVER_LIBRARIES:
                (target / "vendors").mkdir()
                (target / "vendors" / f"{name}.icd").write_text(f"{target / DRIVER_LIBRARIES[name]}\n")
            (target / STAMP).touch()
            print(f"toolchains: installed {name} in {target}", file=sys.stderr)

        list(pool.map(install_one, missing))


def _apt_with_non_free(state: Path) -> list[str]:
    """An apt-get command with lists of its own, which has the non-free part of the machine's Debian source too."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    sources = _run([*listing, f"Release: {DEBIAN_RELEASE}", "Component: main"]).split()
    if not sources:
        raise SystemExit(f"toolchains: apt has no source for Debian's {DEBIAN_RELEASE}, which these packages are from")
    (state / "lists/partial").mkdir(parents=True)
    (state / "parts").mkdir()
    line = f"deb [arch=amd64 signed-by={DEBIAN_KEYS}] {sources[0]} {DEBIAN_RELEASE} main non-free\n"
    (state / "sources.list").write_text(line)
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "parts",
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": os.devnull,  # so that no version that is installed already is preferred
        "Dir::Cache": state,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    _download([*apt, "--error-on=any", "update"])
    return apt


def _from_debian(apt: list[str], packages: list[str], target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as downloads:
        _download([*apt, "download", *packages], cwd=downloads)
        for package in Path(downloads).glob("*.deb"):
            _run(["dpkg", "-x", str(package), str(target)])


def _from_conda(packages: list[str], target: Path) -> None:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        raise SystemExit(f"toolchains: {packages[0]} is from conda-forge; install micromamba, mamba or conda")
    _download([conda, "create", "-q", "-y", "-p", str(target), "--override-channels", "-c", "conda-forge", *packages])


def _from_wheels(packages: list[str], target: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--ignore-installed"]
    _download([*pip, "--prefix", str(target), *packages])


def _download(command: list[str], cwd: str | None = None) -> None:
    """Run a command that uses the network, and try again if it fails."""
    for attempt in range(1, ATTEMPTS):
        if subprocess.run(command, cwd=cwd, capture_output=True).returncode == 0:
            return
        time.sleep(5 * attempt)
    _run(command, cwd)


def _run(command: list[str], cwd: str | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"toolchains: {' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/toolchains", description=__doc__)
    commands = parser.add_subparsers(dest="action", required=True)
    installing = commands.add_parser("install", help=f"install into {ROOT}, or into PRIMLIB_TOOLCHAINS")
    installing.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; the default is all")
    running = commands.add_parser("run", help="run a command that sees one driver alone")
    running.add_argument("driver", choices=DRIVERS)
    running.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    if options.action == "run":
        if not options.command:
            parser.error("run needs a command")
        os.execvpe(options.command[0], options.command, os.environ | driver_variables(options.driver))
    for name in options.names:
        if name not in NAMES:
            parser.error(f"NAME is {name!r}; it must be one of {', '.join(NAMES)}")
    install(list(dict.fromkeys(options.names or NAMES)))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
