"""Calls the compiler library of NVIDIA's or AMD's driver: OpenCL C on standard input, assembly on standard output.

    python vendor_libraries.py nvidia|amd LIBRARY ARCHITECTURE OPTION...

This runs in a process of its own, because each library brings an LLVM that clashes with any other.
"""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_char_p, c_size_t, c_uint64
from typing import Any

# From amd_comgr.h.
OPENCL_1_2 = 0x1
KIND_SOURCE, KIND_LOG = 0x1, 0x5
COMPILE_WITH_DEVICE_LIBRARIES, GENERATE_ASSEMBLY = 0xF, 0x7


def nvidia_ptx(library: ctypes.CDLL, architecture: str, options: list[str], source: bytes) -> bytes:
    """The entry point is the one that NVIDIA's OpenCL driver calls. It is not documented."""
    all_options = " ".join([*options, "-cl-nv-cstd=CL1.2", "-cl-nv-arch", architecture, "-nv-m64"])
    log, ptx = c_char_p(), c_char_p()
    sources, lengths = (c_char_p * 1)(source), (c_size_t * 1)(len(source))
    if library.NvCliCompileProgram(sources, 1, lengths, all_options.encode(), byref(log), byref(ptx)):
        raise SystemExit((log.value or b"no log").decode(errors="replace"))
    return ptx.value or b""


def amd_assembly(library: ctypes.CDLL, architecture: str, options: list[str], source: bytes) -> bytes:
    """Each of comgr's actions takes one set of data and fills another."""

    def call(function: str, *arguments: Any) -> None:
        status = getattr(library, f"amd_comgr_{function}")(*arguments)
        if status:
            raise SystemExit(f"amd_comgr_{function} returned {status}")

    def create(function: str, *arguments: Any) -> c_uint64:
        handle = c_uint64()
        call(function, *arguments, byref(handle))
        return handle

    def first_of(kind: int, data_set: c_uint64) -> bytes:
        data = create("action_data_get_data", data_set, kind, c_size_t(0))
        size = c_size_t()
        call("get_data", data, byref(size), None)
        content = ctypes.create_string_buffer(size.value)
        call("get_data", data, byref(size), content)
        return content.raw

    def act(action: int, inputs: c_uint64, options: list[str]) -> c_uint64:
        info = create("create_action_info")
        call("action_info_set_language", info, OPENCL_1_2)
        call("action_info_set_isa_name", info, f"amdgcn-amd-amdhsa--{architecture}".encode())
        call("action_info_set_logging", info, True)
        option_list = (c_char_p * len(options))(*(option.encode() for option in options))
        call("action_info_set_option_list", info, option_list, c_size_t(len(options)))
        outputs = create("create_data_set")
        if library.amd_comgr_do_action(action, info, inputs, outputs):
            raise SystemExit(first_of(KIND_LOG, outputs).decode(errors="replace"))
        return outputs

    data = create("create_data", KIND_SOURCE)
    call("set_data", data, c_size_t(len(source)), source)
    call("set_data_name", data, b"kernel.cl")
    sources = create("create_data_set")
    call("data_set_add", sources, data)
    bitcode = act(COMPILE_WITH_DEVICE_LIBRARIES, sources, ["-O3", *options])
    return first_of(KIND_SOURCE, act(GENERATE_ASSEMBLY, bitcode, ["-O3"]))


if __name__ == "__main__":
    vendor, path, architecture, *options = sys.argv[1:]
    compile_source = {"nvidia": nvidia_ptx, "amd": amd_assembly}[vendor]
    sys.stdout.buffer.write(compile_source(ctypes.CDLL(path), architecture, options, sys.stdin.buffer.read()))
