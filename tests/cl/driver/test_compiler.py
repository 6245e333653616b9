import dataclasses
import gc
import linecache
import threading
import time
import weakref

import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl.driver import compiler, processor
from primlib.cl.driver.opencl import cl
from tests.cl.handwritten import DESC, VALUES, call_of, copy_op, execute, finish_compiling, install, launch, plan
from tests.processes import python

DOUBLE = "dst[i] = 2 * src[i];"


@pytest.fixture
def restart(cpu_family, tmp_path, monkeypatch):
    """Gives the engine a new compiler, as a new process has, over one folder."""
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))

    def replace():
        backend = cpu_family.backend
        monkeypatch.setattr(backend, "compiler", compiler.Compiler(backend.context, backend.handle))
        backend.compiler._keeps_binaries = True  # even under a POCL_CACHE_DIR
        return backend.compiler

    return replace


@pytest.fixture
def builds(monkeypatch):
    """What each handwritten program was made from."""
    made, real = [], cl.Program

    def program(context, *arguments):
        if len(arguments) > 1 or "handwritten" in arguments[0]:
            made.append("binary" if len(arguments) > 1 else "source")
        return real(context, *arguments)

    monkeypatch.setattr(cl, "Program", program)
    return made


@pytest.fixture
def run(cpu_family, monkeypatch):
    def run_body(body=DOUBLE):
        install(monkeypatch, only=[plan(body)])
        result = execute(pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op())))
        finish_compiling()
        return result

    return run_body


def test_a_source_is_built_once_then_found_in_memory_then_on_disk(restart, builds, run):
    for _ in range(2):
        restart()
        assert_array_equal([run(), run()], [2 * VALUES] * 2)
    assert builds == ["source", "binary"]


def test_a_truncated_entry_is_built_again_and_repaired(restart, builds, run, tmp_path):
    restart()
    run()
    [entry] = tmp_path.glob("programs-v1/*")
    entry.write_bytes(entry.read_bytes()[:1000])
    for _ in range(2):
        restart()
        assert_array_equal(run(), 2 * VALUES)
    assert builds == ["source", "source", "binary"]


def test_a_binary_that_the_driver_rejects_is_built_again(restart, builds, run, monkeypatch):
    monkeypatch.setattr(restart()._disk, "load", lambda key: b"not a program, though its checksum was right")
    assert_array_equal(run(), 2 * VALUES)
    assert builds == ["binary", "source"]


def test_options_are_part_of_the_key(restart, run, monkeypatch):
    restart()
    scaled = launch("dst[i] = FACTOR * src[i];")
    for factor in (2, 3):
        assert_array_equal(run(dataclasses.replace(scaled, options=f"-DFACTOR={factor}")), factor * VALUES)
    for factor in (2, 3):
        monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", f"-DFACTOR={factor}")
        assert_array_equal(run(scaled), factor * VALUES)


def test_a_changed_header_is_seen_by_the_next_process(restart, run, tmp_path):
    for factor in (2, 3):
        restart()
        (tmp_path / "body.h").write_text(f"dst[i] = {factor} * src[i];")
        assert_array_equal(run(f'#include "{tmp_path}/body.h"'), factor * VALUES)


def test_another_driver_version_does_not_share_binaries(restart, builds, run, cpu_family, monkeypatch):
    restart()
    run()
    monkeypatch.setattr(cl.Device, "driver_version", "next year's")
    restart()
    run()
    assert builds == ["source", "source"]


def test_memory_keeps_the_most_recently_used_programs(restart, monkeypatch):
    monkeypatch.setattr(compiler, "MAX_PROGRAMS", 2)
    idle = restart()
    idle._max_workers = 0
    first, second, again, _ = (weakref.ref(idle.program(call_of(source))) for source in "abac")
    assert first() is again() is idle.program(call_of("a")) and second() is None


def test_a_program_that_is_still_held_is_never_made_twice(restart, monkeypatch):
    monkeypatch.setattr(compiler, "MAX_PROGRAMS", 1)
    idle = restart()
    idle._max_workers = 0
    first, _, again = (idle.program(call_of(source)) for source in "aba")
    assert first is again


def test_a_program_is_not_stored_while_it_runs(restart, cpu_family, monkeypatch, tmp_path):
    restart()
    install(monkeypatch, only=[plan(DOUBLE)])
    doubling, gates = pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op())), []
    for stream in (streams := [pl.Stream(cpu_family) for _ in range(2)]):
        gates.append(cl.UserEvent(cpu_family.backend.context))
        cl.enqueue_barrier(stream.queue.handle, gates[-1:])
        doubling.execute(stream, src=(memory := pl.Memory(DESC, cpu_family)), dst=memory)
    gates[0].set_status(cl.command_execution_status.COMPLETE)
    streams[0].wait()
    time.sleep(0.1)
    early = doubling.executable._kernels[0].program.built().store is None
    gates[1].set_status(cl.command_execution_status.COMPLETE)
    finish_compiling()
    assert not early and len(list(tmp_path.glob("programs-v1/*"))) == 1


def test_two_builds_overlap_and_neither_blocks_the_caller(restart, monkeypatch):
    background, meeting = restart(), threading.Barrier(3, timeout=60)
    background._max_workers = 2
    monkeypatch.setattr(background, "_build", lambda key, call, is_apart: meeting.wait() + 1)
    programs = [background.program(call_of(source)) for source in "ab"]
    assert {meeting.wait() + 1, *(program.built() for program in programs)} == {1, 2, 3}


def test_too_long_a_source_is_refused_unbuilt(restart, builds, run, monkeypatch):
    restart()
    monkeypatch.setattr(compiler, "MAX_SOURCE", 1000)
    with pytest.raises(pl.DeviceError, match=r"the source of handwritten has 2\d+ characters; the limit is 1000"):
        run(f"dst[i] = {'0' * 2000};")
    assert not builds


def test_dropped_programs_release_all_that_they_held(restart, monkeypatch, cpu_family):
    """Under as many keys, one binary stands for many programs."""
    monkeypatch.setattr(compiler, "MAX_PROGRAMS", 2)
    restart()._max_workers = 0
    install(monkeypatch, only=[plan(DOUBLE)])
    pd, held = pl.PrimitiveDesc(cpu_family, copy_op()), []
    execute(pl.Primitive(pd))
    finish_compiling()
    [entry] = cpu_family.backend.compiler._disk.folder.iterdir()
    monkeypatch.setattr(cpu_family.backend.compiler._disk, "load", lambda key: entry.read_bytes()[32:])
    for number in range(12):
        pd.chosen_plan = plan(dataclasses.replace(launch(DOUBLE), options=f"-DNUMBER={number}"))
        assert_array_equal(execute(primitive := pl.Primitive(pd)), 2 * VALUES)
        held.append(weakref.ref(primitive.executable._kernels[0].program))
    gc.collect()
    assert [ref() is not None for ref in held] == [False] * 10 + [True] * 2
    assert not [name for name in linecache.cache if "handwritten" in name and "generated" in name]


def test_exit_waits_for_running_work_but_not_for_waiting_builds():
    code = """
        import atexit, threading
        from tests.cl.handwritten import DESC, call_of, copy_op, plan
        engine = pl.Engine("opencl-cpu")
        pd = pl.PrimitiveDesc(engine, copy_op())
        pd.chosen_plan = plan(f"dst[i] = {os.getpid()};")  # new, so the driver is still compiling it at the exit
        pl.Primitive(pd).execute(stream := pl.Stream(engine), src=pl.Memory(DESC, engine), dst=pl.Memory(DESC, engine))
        compiler, built = engine.backend.compiler, []
        compiler._build = lambda key, call: built.append(threading.main_thread().join())
        for number in range(50):
            compiler.program(call_of(str(number)))
        atexit.register(lambda: print(len(built) < 50))
    """
    assert python(code) == "True"


@pytest.mark.parametrize("keeps_cache", ["", "1"], ids=["temporary folder", "PoCL's cache"])
def test_a_backlog_is_compiled_once_and_by_other_processes(pocl, tmp_path, keeps_cache):
    code = """
        from pathlib import Path
        from primlib.cl.driver import compiler
        from tests.cl.handwritten import copy_op, finish_compiling, launch, plan
        compiler.MIN_QUEUE_FOR_PROCESSES, compiler.usable_cores = 0, lambda: 2
        engine, desc = pl.Engine("opencl-cpu"), pl.MemoryDesc((1 << 17,))
        pd = pl.PrimitiveDesc(engine, pl.EltwiseForward(desc, algorithm="relu"))
        wide, narrow = launch("dst[i] = 1;", desc=desc, grid=2048), launch("dst[i] += 1;", desc=desc, grid=2)
        pd.chosen_plan = plan(wide, narrow, desc=desc)
        primitive, dst = pl.Primitive(pd), pl.Memory(desc, engine)
        finish_compiling()
        generated = lambda: len(list(Path(os.environ["TMPDIR"]).rglob("64-1-1-*/handwritten.so")))
        before = generated()
        primitive.execute(pl.Stream(engine), src=pl.Memory(desc, engine), dst=dst)
        print(dst.to_numpy().sum() - desc.size, before, generated())
    """
    settings = {"POCL_CACHE_DIR": keeps_cache and tmp_path / "pocl", "XDG_CACHE_HOME": tmp_path, "TMPDIR": tmp_path}
    assert python(code, **settings) == "128.0 2 2"
    assert len(list(tmp_path.glob("primlib/programs-v1/*"))) == 2 and not list(tmp_path.glob("primlib-pocl-*"))


@pytest.mark.parametrize("command", [["false"], ["no such program"]])
def test_a_compiler_process_that_fails_costs_only_time(pocl, restart, run, monkeypatch, command):
    monkeypatch.setattr(compiler, "MIN_QUEUE_FOR_PROCESSES", 0)
    monkeypatch.setattr(compiler, "usable_cores", lambda: 2)
    restart()._processes._command = command
    assert_array_equal(run(), 2 * VALUES)


def test_a_binary_is_not_loaded_on_a_processor_with_other_instructions(restart, builds, run, tmp_path, monkeypatch):
    monkeypatch.setattr(processor, "CPU_INFO", tmp_path / "cpuinfo")
    identities = []
    for flags in "avx512f avx512_vnni", "hypervisor avx512_vnni avx512f", "avx512f":
        processor.CPU_INFO.write_text(f"processor\t: 0\nflags\t\t: {flags}\nbugs\t\t: spectre_v1\n")
        identities.append(restart().driver_identity)  # the keys of plans and of models hold it too
        assert_array_equal(run(), 2 * VALUES)
    assert builds == ["source", "binary", "source"]
    assert identities[0] == identities[1] != identities[2]


def test_all_features_of_an_arm_processor_count(tmp_path, monkeypatch):
    monkeypatch.setattr(processor, "CPU_INFO", tmp_path / "cpuinfo")
    processor.CPU_INFO.write_text("processor\t: 0\nFeatures\t: fp i8mm asimddp\n")
    assert processor.instruction_sets() == ("asimddp", "fp", "i8mm")
