"""Input as people save and type it, and names that stay text wherever they are written."""

import csv
import json
import shlex
import sys
from xml.etree import ElementTree

import pytest

from primlib.bench.parse.grammar import expand
from primlib.bench.report.roofline import roofline
from primlib.bench.run.result import CaseResult
from primlib.bench.run.timing import BurstTiming

CLEAN = (
    '# two layers\n--dt=f16,\\\nbf16 --dir=fwd_i --attr-post-ops=relu:1e-3\nic3ih8oc4kh3_n"1*2" # last\nic1oc1iw2kw1\n'
)
HOSTILE = "\x1b]0;title\x07\x9b2J\r\n0:PASSED \u202e\udcff[bold]*/${x}../"


def read(folder, text):
    (folder / "batch").write_bytes(text.encode())
    return [(case.op, case.attr, case.name, case.count) for case in expand(["--Conv", f"--BATCH={folder}/batch"])]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace(" ", "\xa0").rstrip(),
        CLEAN.replace('"1*2"', "\u201c1*2\u201d"),
        CLEAN.upper(),
    ],
)
def test_a_batch_file_reads_as_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN) and [row[3] for row in read(tmp_path, text)] == [2, 2, 1, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--eltwise \u2013dt=f16 2", "U+2013 EN DASH"),
        ("\u2014eltwise 2", "U+2014 EM DASH"),
        ("--eltwise 2\xd73", "U+00D7 MULTIPLICATION SIGN"),
        ("--eltwise --alpha=\u22121 2", "U+2212 MINUS SIGN"),
        ("--eltwise --tag=NCHW 2", "capitals for blocks"),
        ("--eltwise --batch=wide", "as UTF-16"),
        ("--replay=wide", "as UTF-8"),
        ("--eltwise wide", "a batch file is given as --batch=FILE"),
        ("--eltwise --batch wide", "this option needs a value"),
        ("--pool 2x3", "An example is ic64ih112"),
    ],
)
def test_a_message_names_the_cause(primlib, tmp_path, monkeypatch, line, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wide").write_bytes("#\n2".encode("utf-16-le"))
    status, _, err = primlib(f"bench {line}")
    assert status == 2 and cause in err


def test_a_tilde_is_the_home_folder(primlib, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "batch").write_text("2")
    assert primlib("bench --mode=L --eltwise --batch=~/batch --json=~/rows")[0] == 0 and (tmp_path / "rows").exists()


@pytest.mark.parametrize("command", ["bench --mode=S --perf-template=def", "dispatch"])
def test_a_name_cannot_steer_a_terminal_or_forge_a_line(primlib, command):
    plain, hostile = (primlib(f"{command} --engine=cpu --eltwise 2_n{name}")[1] for name in ("a", shlex.quote(HOSTILE)))
    assert hostile.count("\n") == plain.count("\n") and hostile.replace("\n", "").isprintable()
    assert r"\x1b]0;title\x07\x9b2J\r\n0:PASSED \u202e\udcff[bold]" in hostile


def test_a_name_reaches_json_whole_and_no_kernel_or_path(primlib, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    problem = f"--engine=opencl-cpu --eltwise {shlex.quote(f'64_n{HOSTILE}')}"
    assert primlib(f"bench --dump={tmp_path}/dump --json={tmp_path}/rows {problem}")[0] == 0
    row = json.loads((tmp_path / "rows").read_text())
    assert row["name"] == next(expand(shlex.split(row["repro"]))).name == HOSTILE
    mentions = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("dump/*/*") if b"title" in path.read_bytes()}
    assert mentions == {"dump/case0/command.txt", "dump/case0/result.json"}


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"])
def test_a_name_is_no_formula_in_csv(primlib, name):
    _, out, _ = primlib(f"bench --engine=cpu --mode=S --perf-template=%name%,%idx% --eltwise '2_n{name}'")
    assert next(csv.reader(out.splitlines()[1:])) == [f"'{name}", "0"]


def test_a_name_leaves_a_chart_well_formed(tmp_path):
    [case] = expand(["--eltwise", f"2_n<--{HOSTILE}"])
    roofline([CaseResult(case, impl="some", timing=BurstTiming(1, 1, 1, 1, 1, 0))], "", 1, 1).savefig(
        tmp_path / "roof.svg"
    )
    assert ElementTree.parse(tmp_path / "roof.svg").getroot().tag.endswith("svg")


def test_a_count_of_no_layers_is_part_of_the_name(primlib):
    assert primlib("bench --engine=cpu --mode=S --eltwise 2_na*0")[0] == 0
