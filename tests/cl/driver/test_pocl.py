import os
import signal
import tempfile

import pytest

import primlib as pl
from primlib.cl.driver import pocl as files
from primlib.cl.driver import pocl_unloading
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
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with files.offering_folder() as offer:
        assert offer["POCL_CACHE_DIR"].startswith(str(*tmp_path.iterdir()))
    assert not list(tmp_path.iterdir())


def test_a_process_that_runs_out_of_mappings_gets_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAP_LIMIT", tmp_path / "limit")
    files.MAP_LIMIT.write_text("7")
    with pytest.raises(pl.DeviceError, match="used up this process's 7 mappings"):
        files.check_room()


def test_a_folder_that_a_cleaner_removed_is_made_again(pocl, tmp_path):
    code = """
        import shutil
        from primlib.cl.driver import pocl
        engine = pl.Engine("opencl-cpu")
        shutil.rmtree(pocl.folder.parent)
        print(doubled(engine))
    """
    assert python(code, POCL_CACHE_DIR=None, PRIMLIB_CACHE_DIR=tmp_path) == DOUBLED


def test_released_programs_are_unloaded_and_the_others_keep_running(pocl, tmp_path):
    """Under as many keys, one binary stands for most of the programs. The first few are built from source."""
    code = """
        from dataclasses import replace
        from primlib.cl.driver import compiler, pocl, pocl_unloading
        from tests.cl.handwritten import VALUES, copy_op, execute, finish_compiling, launch, plan
        compiler.MAX_PROGRAMS, pocl_unloading.SWEEP_EVERY = 2, 4
        engine = pl.Engine("opencl-cpu")
        pd, disk, primitives = pl.PrimitiveDesc(engine, copy_op()), engine.backend.compiler._disk, []
        for number in range(400):
            pd.chosen_plan = plan(replace(launch("dst[i] = 2 * src[i];"), options=f"-DNUMBER={number}"))
            primitives[1:] = [pl.Primitive(pd)]
            assert all((execute(primitive) == 2 * VALUES).all() for primitive in primitives)
            finish_compiling()
            if number == 2:
                binary = next(disk.folder.iterdir()).read_bytes()[32:]
                disk.load = lambda key: binary
        libraries = {line.split(None, 5)[-1] for line in open("/proc/self/maps") if str(pocl.folder) in line}
        print(len(libraries), len(list(pocl.folder.iterdir())))
    """
    loaded, folders = map(int, python(code, POCL_CACHE_DIR=None, PRIMLIB_CACHE_DIR=tmp_path).split())
    assert loaded < 200 and folders < 30  # a PoCL that unloads by itself keeps 128


def test_a_build_is_repeated_if_an_earlier_program_had_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "folder", tmp_path)
    names = iter(["_UNCACHED_first", "_UNCACHED_first", "_UNCACHED_second"])
    assert pocl_unloading.build_under_new_name(lambda: (tmp_path / next(names)).mkdir()) == (None, "_UNCACHED_first")
    (tmp_path / "_UNCACHED_first").rmdir()
    assert pocl_unloading.build_under_new_name(lambda: (tmp_path / next(names)).mkdir()) == (None, "_UNCACHED_second")


def test_a_program_past_the_address_space_is_out_of_memory():
    code = """
        import resource
        from primlib.graph.runtime import storage
        engine = pl.Engine("opencl-cpu")
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28 - 2**20, resource.RLIM_INFINITY))
        try:
            storage.allocate(2**28, engine)
        except pl.OutOfMemory as error:
            print(str(error)[:26])
    """
    assert python(code) == "allocating 268435456 bytes"
