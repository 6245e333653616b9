"""The reading path of docs/architecture.md names real files, and stays as short as it says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAX_LINES = 6000
SECTION = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("\n## A reading path\n")[2]


def parts():
    """The files of each numbered row of the section's table."""
    cells = re.findall(r"^\| \d+\. [^|]+\|([^|]+)\|", SECTION, re.MULTILINE)
    return [[ROOT / "primlib" / name for name in re.findall(r"`([^`]+)`", cell)] for cell in cells]


def test_every_part_names_files_that_exist():
    assert parts()
    for files in parts():
        assert files
        assert [path for path in files if not path.is_file()] == []


def test_the_path_is_as_short_as_the_page_says():
    lines = sum(len(path.read_text(encoding="utf-8").splitlines()) for files in parts() for path in files)
    assert 0 < lines <= MAX_LINES
    assert f"at most {MAX_LINES:,} lines" in SECTION
