"""What a driver's `spell` needs to write an op as options.

A driver spells what its options can say. Any type or layout that is then still wrong is set right by --md.
"""

from __future__ import annotations

from typing import Any

from primlib.layout import MemoryDesc

UNSPELLABLE = "a user-defined expression has no bench arguments"


def spell_tag(desc: MemoryDesc) -> str:
    """A stand-in where no tag describes the layout."""
    return "abx" if desc.layout in (None, MemoryDesc(desc.dims).layout) else str(desc.layout)


def spell_options(**values: Any) -> list[str]:
    """`bia_dt=...` gives --bia_dt. A list or tuple is joined by colons, and None is left out."""
    return [f"--{name}={_spell(value)}" for name, value in values.items() if value is not None]


def _spell(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return ":".join(map(_spell, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
