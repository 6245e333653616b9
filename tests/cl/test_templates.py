import pytest

from primlib.cl.codegen import templates
from primlib.cl.codegen.templates import CachingLookup


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/body.mako").write_text('<%namespace name="own" file="defs.mako"/>${own.twice(x)}')
    (tmp_path / "parts/defs.mako").write_text('<%def name="twice(x)">${var("i") * 2 + x}</%def>')
    return tmp_path


def rendered(folder):
    return CachingLookup(folder).get_template("parts/body.mako").render(x=1)


def test_a_template_is_compiled_once(folder, monkeypatch):
    assert rendered(folder) == "i * 2 + 1"
    monkeypatch.delattr(templates, "Template")
    assert rendered(folder) == "i * 2 + 1"


def test_an_edited_template_is_compiled_again(folder):
    rendered(folder)
    (folder / "parts/defs.mako").write_text('<%def name="twice(x)">${var("j") * 2 + x}</%def>')
    assert rendered(folder) == "j * 2 + 1"


def test_a_damaged_entry_is_compiled_again(folder):
    rendered(folder)
    entries = [path for path in (folder / "cache").rglob("*") if path.is_file()]
    assert len(entries) == 2
    for path in entries:
        path.write_bytes(path.read_bytes()[:-9])
    assert rendered(folder) == "i * 2 + 1"
