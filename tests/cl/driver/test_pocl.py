import os
import signal
import tempfile

import pytest

import primlib as pl
from primlib.cl.driver import pocl as files
from tests.processes import DOUBLED, finish, python, start

RUN = """
    from primlib.cl.driver import pocl
    from primlib.cl.driver.opencl import cl
    from tests.cl.handwritten import finish_compiling
    real, sources = cl.Program, []
    cl.Program = lambda context, *given: sources.append(len(given) == 1) or real(context, *given)
    result = doubled(pl.Engine("opencl-cpu"))
    finish_compiling()
    print(result, sum(sources), len({library.read_bytes() for library in pocl.folder.rglob("*.so")}), flush=True)
"""


def test_processes_share_code_that_is_generated_once_and_survive_damage_and_kills(pocl, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    settings = {"POCL_CACHE_DIR": None, "XDG_CACHE_HOME": tmp_path / "cache", "TMPDIR": temporary}
    cold, warm = f"{DOUBLED} 1 1", f"{DOUBLED} 0 1"
    assert {finish(process) for process in [start(RUN, **settings) for _ in range(2)]} - {warm} == {cold}
    assert len(list(tmp_path.glob("cache/primlib/programs-v1/*"))) == 1 and not list(temporary.iterdir())

    killed = start(f"{RUN}    os.kill(os.getpid(), {signal.SIGKILL:d})", **settings)
    assert killed.communicate()[0].strip() == warm and list(temporary.iterdir())

    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        os.truncate(path, path.stat().st_size // 2)
    assert python(RUN, **settings) == cold and not list(temporary.iterdir())


def test_a_home_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    settings = {"HOME": tmp_path / "file", "XDG_CACHE_HOME": None, "POCL_CACHE_DIR": None, "TMPDIR": tmp_path}
    assert python('print(doubled(pl.Engine("opencl-cpu")))', **settings) == DOUBLED
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_the_folder_is_where_there_is_room_and_stays_while_its_process_lives(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path / "roomy"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(files, "_free_bytes", lambda path: files.ROOM * (path.name == "roomy"))
    (programs := files._temporary_folder() / "programs").mkdir()
    files.remove_abandoned(tmp_path / "roomy")
    assert programs.exists() and programs.parents[1].name == "roomy"
    monkeypatch.setattr(files, "folder", programs)
    with pytest.raises(pl.DeviceError, match="programs, which has 0 bytes free"):
        files.check_room()


def test_a_folder_that_no_driver_takes_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with files.offering_folder() as offer:
        assert offer["POCL_CACHE_DIR"].startswith(str(*tmp_path.iterdir()))
    assert not list(tmp_path.iterdir())


def test_a_process_that_runs_out_of_mappings_gets_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAP_LIMIT", tmp_path / "limit")
    files.MAP_LIMIT.write_text("7")
    with pytest.raises(pl.DeviceError, match="used up this process's 7 mappings"):
        files.check_room()
