"""What oneDNN's users write that has no counterpart here: some options, drivers and names of kernels."""

from __future__ import annotations

import re

from primlib.bench.driver import Driver
from primlib.bench.notation.options import Values
from primlib.bench.notation.problems import ParsedProblem
from primlib.errors import Unimplemented
from primlib.op import Op

# These options steer the insides of benchdnn or oneDNN. They take any value, and a run lists them in one note.
IGNORED_OPTIONS = (
    *("allow-enum-tags-only", "attr-same-pd-check", "buffer-prefix", "canonical", "cpu-isa-hints", "cross-engine"),
    *("ctx-exe", "ctx-init", "debug-check-ws", "execution-mode", "fast-ref", "mem-check", "memory-kind"),
    *("mode-modifier", "num-streams", "stream-kind", "summary"),
)
_ONEDNN_KERNEL = re.compile(
    r"(^|[:_])(jit|brg|brdgmm|gemm|x8s8|avx|(simple|x64|aarch64|acl|ocl|sycl|amx|sse41|uni|xe|ir|v2|any)($|[:_]))"
    r"|^ref[:_]"
)


def names_onednn_kernel(pattern: str) -> bool:
    """Say whether a value of --impl or --skip-impl looks like the name of one of oneDNN's kernels."""
    return _ONEDNN_KERNEL.search(pattern) is not None


class AbsentDriver(Driver):
    """Stands in for a driver that primlib lacks, so that each of its problems counts as unimplemented."""

    options = ()

    def __init__(self, name: str, reason: str = "") -> None:
        self.name = name  # type: ignore[misc]
        self._reason = reason or f"the driver --{name} is not implemented"

    def parse(self, text: str, mb: int) -> ParsedProblem:
        _, found, name = text.partition("_n")
        return ParsedProblem(text, name if found else "")

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        raise Unimplemented(self._reason)
