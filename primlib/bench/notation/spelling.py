"""What a driver's `spell` needs to write an op as options.

A driver spells only what its options can say. `reproduce` then corrects, with --md, any type or layout that is wrong.
"""

from __future__ import annotations

from typing import Any

from primlib.layout import MemoryDesc

UNSPELLABLE = "a user-defined expression has no bench arguments"


def spell_tag(desc: MemoryDesc) -> str:
    """Return the tensor's layout tag. "abx" means row-major, and also stands in where no tag describes the layout."""
    row_major = MemoryDesc(desc.dims).layout
    return "abx" if desc.layout in (None, row_major) else str(desc.layout)


def spell_options(**values: Any) -> list[str]:
    """Write keywords as options: `dt=["u8", "s8"]` gives --dt=u8:s8. A value of None is left out."""
    return [f"--{name}={_spell_value(value)}" for name, value in values.items() if value is not None]


def _spell_value(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return ":".join(map(_spell_value, value))
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
