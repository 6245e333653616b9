"""Reads the assembly of NVIDIA's, AMD's and Intel's GPUs. Each pattern lists their instructions in that order."""

from __future__ import annotations

import re
from collections import defaultdict

MATRIX_OR_DOT = re.compile(r"\b([HI]MMA\S*|IDP\S*|v_(?:mfma|wmma|dot\d)\w*|dpasw?\S*|dp4a)")
FMA = re.compile(r"FFMA|v_(pk_|dual_)?fma(c|_mix)?_f32|\bmad \(.*:f\b")
PRIVATE_ACCESS = re.compile(r"\b(LDL|STL)\b|scratch_(load|store)|buffer_(load|store)|scratch space")
_BRANCH = re.compile(r"\bBRA\b|s_c?branch|\b(jmpi|while|goto|if|else|break)\b")
_NEVER_CONTINUES = re.compile(r"(BRA `|EXIT|RET)|(s_branch|s_endpgm)|(\(W\)\s+)?jmpi")

Edges = dict[int, list[int]]  # by the index of an instruction


def products(instructions: list[str]) -> int:
    return sum(bool(FMA.search(line) or MATRIX_OR_DOT.search(line)) for line in instructions)


def main_loop(assembly: str) -> list[str]:
    """The instructions of the loop that is richest in products, with the loops around it.

    If no loop has a product, they are those of the whole kernel.
    """
    instructions, labels = _parse(assembly)
    successors = _successors(instructions, labels)
    predecessors: Edges = defaultdict(list)
    for index, targets in successors.items():
        for target in targets:
            predecessors[target].append(index)

    loops: list[set[int]] = []
    for start in labels.values():
        is_branched_back_to = any(index >= start for index in predecessors[start])
        if is_branched_back_to and not any(start in loop for loop in loops):
            loops.append(_reached(start, successors) & _reached(start, predecessors))
    bodies = [[instructions[index] for index in sorted(loop)] for loop in loops]
    return max(filter(products, bodies), key=_claim, default=instructions)


def _claim(loop: list[str]) -> tuple[int, float]:
    """A loop's claim to be the main one. A long epilogue has many products too, but they lie far apart."""
    return sum(bool(MATRIX_OR_DOT.search(line)) for line in loop), products(loop) ** 2 / len(loop)


def _parse(assembly: str) -> tuple[list[str], dict[str, int]]:
    """The instructions, and the index of the one that follows each label."""
    instructions: list[str] = []
    labels = {}
    for line in assembly.partition(".amdgpu_metadata")[0].splitlines():
        code = re.sub(r"/\*.*?\*/|//.*|;(?!\d).*", "", line).strip()
        if code.endswith(":"):
            labels[code[:-1]] = len(instructions)
        elif re.match(r"[@(A-Za-z]", code):
            # Only Intel's comment tells a spill from another access to memory.
            instructions.append(f"{code} // scratch space" if "scratch space" in line else code)
    return instructions, labels


def _successors(instructions: list[str], labels: dict[str, int]) -> Edges:
    edges: Edges = defaultdict(list)
    for index, line in enumerate(instructions):
        if _BRANCH.search(line):
            edges[index] += [labels[word] for word in re.findall(r"[.\w]+", line) if word in labels]
        if not _NEVER_CONTINUES.match(line):
            edges[index].append(index + 1)
    return edges


def _reached(start: int, edges: Edges) -> set[int]:
    """The instructions that one or more steps lead to."""
    found: set[int] = set()
    waiting = [start]
    while waiting:
        new = set(edges.get(waiting.pop(), ())) - found
        found |= new
        waiting += new
    return found
