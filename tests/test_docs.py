"""The manual is true: its code runs and prints what it shows, and its links, names and figures are the code's."""

import importlib
import inspect
import re
import shutil
from unittest import mock

import pytest

import primlib as pl
from primlib import graph
from primlib.cl.registry import all_built_in
from primlib.cpu.kernels import REFERENCES
from primlib.formulas import ELTWISE, USE_DST
from tests.manual import ROOT, blocks, check_extras, run_page
from tools import support_table

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}
OPS = [name for name in pl.__all__ if name[0].isupper() and issubclass(getattr(pl, name), pl.op.Op)]


def prose(name):
    return re.sub(r"^```.*?^```", "", TEXTS[name], flags=re.DOTALL | re.MULTILINE)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where a page runs: on the reference engine, unless it asks for another. What it registers is forgotten."""
    for name in "examples", "docs":
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRIMLIB_ENGINE", "cpu")
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "tuning.json"))
    monkeypatch.setattr("primlib.cl.registry.PLUGGED", {})
    with mock.patch.dict(REFERENCES), mock.patch.dict(all_built_in()):
        yield


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(TEXTS[name])])
def test_code(name, folder, monkeypatch):
    if name == "README.md":
        monkeypatch.setenv("PRIMLIB_ENGINE", "opencl")
    run_page(TEXTS[name], name)


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint(12)\n```\n```output\n1\n```",
        "```sh\necho 1; false\n```",
        "```sh\nprimlib bench --conv --no-such-option=1 ic1ih1oc1kh1\n```",
        "```sh\ntools/coverage --no-such-option\n```",
        '```sh\npip install "primlib[nothing]"\n```',
        "```text\nprimlib bench --conv ic1ih1oc1kh1\n```",
        "```\nanything\n```",
    ],
)
def test_a_wrong_page_fails(text, folder):
    with pytest.raises((AssertionError, SystemExit, pytest.fail.Exception)):
        run_page(text, "wrong.md")


@pytest.mark.parametrize("name", PAGES)
def test_links_and_extras(name):
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", prose(name)):
        path = PAGES[name].parent / target if target else PAGES[name]
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", prose(path.name), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    check_extras(TEXTS[name])
    assert name == "README.md" or f"(docs/{name})" in TEXTS["README.md"]


@pytest.mark.parametrize("name", PAGES)
def test_source_files_exist(name):
    for path in re.findall(r"`((?:primlib|tests|tools|examples|cl|cpu|bench|graph)/[\w./-]*)`", prose(name)):
        assert (ROOT / path).exists() or (ROOT / "primlib" / path).exists(), path


def test_the_support_table_is_fresh():
    assert TEXTS["support.md"] == support_table.page(), "run python -m tools.support_table"
    assert all(f"`{name}`" in TEXTS["support.md"] for name in OPS)


def test_limits_are_the_codes():
    units = {"": 1, "MiB": 2**20, "GiB": 2**30}
    rows = re.findall(r"\| ([^|]+) \| `([\w.]+)\.(\w+)` \|$", TEXTS["limits.md"], re.MULTILINE)
    assert len(rows) == len(re.findall(r"^\|.*\| \d", TEXTS["limits.md"], re.MULTILINE)) > 0
    for figure, module, constant in rows:
        base, power, less, unit = re.fullmatch(r"([\d,]+)(?:\^(\d+))?( - 1)? ?(\w*)", figure).groups()
        value = int(base.replace(",", "")) ** int(power or 1) * units[unit] - bool(less)
        assert value == getattr(importlib.import_module(f"primlib.{module}"), constant), (module, constant)


@pytest.mark.parametrize(
    ("name", "owner", "members"), [("primitives.md", pl, OPS), ("functional.md", pl.functional, pl.functional.__all__)]
)
def test_every_op_and_function_is_there_with_its_arguments(name, owner, members):
    for member in members:
        assert re.search(f"`{member}[`(]", TEXTS[name]), member
        real = inspect.signature(getattr(owner, member)).parameters.values()
        spelled = [str(each.replace(annotation=each.empty)) for each in real if each.kind != each.KEYWORD_ONLY]
        for shown in re.findall(rf"`{member}\((.*?)\)`", TEXTS[name]):
            assert shown.split(", ") == spelled[: shown.count(",") + 1], member


def test_every_eltwise_algorithm_is_there():
    for name in ELTWISE:
        assert (f"`{name.removesuffix(USE_DST)}` *" if name.endswith(USE_DST) else f"`{name}`") in TEXTS[
            "primitives.md"
        ]


def test_environment_variables_are_the_codes():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "primlib").rglob("*.py"))
    read = set(re.findall(r'"(PRIMLIB_[A-Z_]+)"', source))
    assert set(re.findall(r"^\| `(PRIMLIB_\w+)`", TEXTS["runtime.md"], re.MULTILINE)) == read
    of_the_tests = {"PRIMLIB_TEST_ROUNDS", "PRIMLIB_TOOLCHAINS", "PRIMLIB_REQUIRE_TOOLCHAINS"}
    assert set(re.findall(r"PRIMLIB_[A-Z_]+", "".join(TEXTS.values()))) == read | of_the_tests


def table_rows(name):
    """Map the first cell of each table row on a page to the row's other cells."""
    rows = [line.strip("| ").split(" | ") for line in prose(name).splitlines() if line.startswith("| ")]
    return {first: others for first, *others in rows}


@pytest.mark.parametrize(("column", "page"), [(0, "performance.md"), (1, "performance-avx2.md")])
def test_each_headline_figure_is_that_of_the_same_work_and_peer(column, page):
    ratio = r"\d+\.\d+x"
    headlines = {work: cells for work, cells in table_rows("README.md").items() if re.search(ratio, cells[-1])}
    assert headlines
    for work, (peer, *figures) in headlines.items():
        claim = figures[column]
        measured_peer, overall, problems, _, worst = table_rows(page)[work][:5]
        claims = re.fullmatch(
            rf"({ratio})(?: over (?:its convolutions|(\d+) shapes))?(?:, and ({ratio}) at worst)?", claim
        )
        assert claims, claim
        assert (peer, claims[1]) == (measured_peer, re.search(ratio, overall)[0]), work
        assert claims[2] in (None, problems), work
        assert claims[3] in (None, re.search(ratio, worst)[0]), work
    in_table = re.findall(ratio, " ".join(cell for cells in headlines.values() for cell in cells))
    assert re.findall(ratio, prose("README.md")) == in_table, "a ratio outside the table is not checked"


def test_every_graph_function_is_there():
    code = " ".join(re.findall(r"`([^`]+)`", prose("programs.md")))
    assert set(graph.__all__) - set(re.findall(r"\w+", code)) <= {"Graph", "Profile", "Program"}
