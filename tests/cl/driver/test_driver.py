import os
import sys
from types import SimpleNamespace

import pytest

import primlib as pl
from primlib.cl.driver import opencl as driver
from primlib.cl.driver.opencl import cl
from primlib.errors import Refused
from tests.processes import DOUBLED, python

LOADER = dict.fromkeys(["OCL_ICD_FILENAMES", "OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"])


@pytest.fixture
def plain_environment(monkeypatch):
    for name in (*LOADER, *driver._RANK_COUNTS):
        monkeypatch.delenv(name, raising=False)


def pocl_library():
    """The driver's file, from the process's own map."""
    with open("/proc/self/maps") as maps:
        return next(line.split()[-1] for line in maps if "/libpocl.so" in line)


def test_a_driver_without_an_icd_file_is_found_and_none_twice(pocl, tmp_path):
    code = f"""
        from primlib.cl.driver import opencl as driver
        driver.VENDOR_LIBRARIES = ("libmissing.so", {pocl_library()!r}, {pocl_library()!r})
        os.environ["OCL_ICD_VENDORS"], driver._LOADER_SETTINGS = {str(tmp_path)!r}, ()
        names = [device.name for device in driver.find_devices()]
        print(names.count({pocl.backend.handle.name!r}), doubled(pl.Engine("opencl-cpu")))
        print([name for name in ("OCL_ICD_FILENAMES", "POCL_AFFINITY") if name in os.environ])
    """
    assert python(code, **LOADER).splitlines() == [f"1 {DOUBLED}", "[]"]


def test_drivers_in_the_python_environment_are_named(plain_environment, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    (tmp_path / "etc/OpenCL/vendors").mkdir(parents=True)
    (tmp_path / "etc/OpenCL/vendors/pocl.icd").write_text("/somewhere/libpocl.so\n")
    names = driver.driver_settings(None)["OCL_ICD_FILENAMES"].split(os.pathsep)
    assert {"libnvidia-opencl.so.1", "/somewhere/libpocl.so", f"{tmp_path}/lib/libintelocl.so"} <= set(names)


@pytest.mark.parametrize("name", LOADER)
def test_a_users_choice_of_drivers_stands(plain_environment, monkeypatch, name):
    monkeypatch.setenv(name, "mine")
    assert "OCL_ICD_FILENAMES" not in driver.driver_settings(None)


def test_a_users_pinning_stands(plain_environment, monkeypatch):
    monkeypatch.setattr(driver, "usable_cores", os.cpu_count)
    monkeypatch.setenv("POCL_AFFINITY", "0")
    with driver._variables(driver.driver_settings(None)):
        assert os.environ["POCL_AFFINITY"] == "0"
    assert os.environ["POCL_AFFINITY"] == "0" and "OCL_ICD_FILENAMES" not in os.environ


@pytest.mark.parametrize(
    ("allowed", "threads", "ranks", "pinned"),
    [(4, None, "1", True), (4, 8, "1", True), (3, None, "1", False), (4, 2, "1", False), (4, None, "2", False)],
)
def test_threads_are_pinned_only_with_the_whole_machine(
    plain_environment, monkeypatch, allowed, threads, ranks, pinned
):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(allowed)))
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", ranks)
    assert ("POCL_AFFINITY" in driver.driver_settings(threads)) == pinned


def test_broken_platforms_and_unusable_devices_are_passed_over(monkeypatch):
    def device(kind, compiles=True, version="OpenCL 1.2 test"):
        return SimpleNamespace(type=kind, available=True, compiler_available=compiles, version=version)

    def broken():
        raise cl.RuntimeError("clGetDeviceIDs failed")

    good = device(cl.device_type.CPU)
    mixed = [device(cl.device_type.ACCELERATOR), device(cl.device_type.GPU, compiles=False), good]
    mixed.append(device(cl.device_type.GPU, version="OpenCL 1.1 Mesa"))
    platforms = [SimpleNamespace(get_devices=listing) for listing in (broken, list, lambda: mixed)]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    assert list(driver._list_devices()) == [good]


def test_without_a_driver_auto_warns_once_and_the_other_kinds_fail(tmp_path):
    code = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default", RuntimeWarning)
            print(pl.Engine() == pl.Engine() == pl.Engine("cpu"))
        print(*(warning.message for warning in caught), sep="\\n")
        try:
            pl.Engine("opencl")
        except pl.DeviceError as error:
            print(error)
    """
    same, warning, error = python(code, **LOADER | {"OCL_ICD_VENDORS": tmp_path}).splitlines()
    assert same == "True"
    assert "slow NumPy reference" in warning and "apt install pocl-opencl-icd" in warning
    assert "OpenCL has no device" in error and "apt install pocl-opencl-icd" in error


def test_one_thread_means_one_thread():
    code = """
        from tests.cl.handwritten import DESC, copy_op, finish_compiling, launch, plan
        def busy():
            tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return {task: int(open(f"/proc/self/task/{task}/stat").read().rsplit(")")[1].split()[11]) for task in tasks}
        engine = pl.Engine("opencl-cpu")
        pd = pl.PrimitiveDesc(engine, copy_op())
        body = "float x = src[i]; for (int k = 0; k < 500000; ++k) x = x * x; dst[i] = x;"
        pd.chosen_plan = plan(launch(body, group=1, grid=64))
        primitive, stream = pl.Primitive(pd), pl.Stream(engine)
        memories = {name: pl.Memory.from_numpy(np.ones(64), engine) for name in pd.descs}
        for repeats in (1, 8):
            before = busy() if repeats > 1 else {}
            for _ in range(repeats):
                primitive.execute(stream, **memories)
            stream.wait()
            finish_compiling()
        ticks = [after - before.get(task, 0) for task, after in busy().items()]
        print(engine.backend.device.compute_units, sum(tick > max(ticks) / 4 for tick in ticks))
    """
    assert python(code, PRIMLIB_NUM_THREADS=1, OPENBLAS_NUM_THREADS=1) == "1 1"


def test_a_forked_child_gets_errors_and_the_parent_goes_on():
    code = """
        import warnings
        from tests.cl.handwritten import VALUES, copy_op, plan
        warnings.simplefilter("ignore", DeprecationWarning)
        def fork(*actions):
            if os.fork():
                return print("exit", os.wait()[1], flush=True)
            for action in actions:
                try:
                    print(action(), flush=True)
                except pl.DeviceError as error:
                    print("spawn" in str(error), flush=True)
            sys.exit()
        import primlib.cl.driver.backend
        fork(lambda: doubled(pl.Engine("opencl-cpu")))
        engine = pl.Engine("opencl-cpu")
        pd = pl.PrimitiveDesc(engine, copy_op())
        pd.chosen_plan = plan("dst[i] = 2 * src[i];")
        primitive, stream = pl.Primitive(pd), pl.Stream(engine)
        src, dst = pl.Memory.from_numpy(VALUES, engine, copy=False), pl.Memory.from_numpy(VALUES, engine)
        primitive.execute(stream, src=src, dst=dst)
        fork(
            pl.Engine, stream.wait, dst.to_numpy, lambda: dst.write(VALUES), lambda: pl.Stream(engine),
            lambda: pl.Memory(dst.desc, engine), lambda: pl.Primitive(pd), lambda: pl.dispatch(engine, pd.op),
            lambda: primitive.execute(stream, src=src, dst=dst), lambda: pl.Engine("cpu").name[:3],
        )
        print(doubled(engine))
    """
    assert python(code).splitlines() == [DOUBLED, "exit 0", *["True"] * 9, "cpu", "exit 0", DOUBLED]


def test_a_child_forked_in_mid_call_neither_hangs_nor_releases_anything():
    code = """
        import gc, signal, threading, warnings, weakref
        from tests.cl.handwritten import DESC, VALUES, copy_op, plan
        warnings.simplefilter("ignore", DeprecationWarning)
        engine = pl.Engine("opencl-cpu")
        pd = pl.PrimitiveDesc(engine, copy_op())
        pd.chosen_plan = plan("dst[i] = 2 * src[i];")
        primitive, stream, host = pl.Primitive(pd), pl.Stream(engine), pl.Stream(pl.Engine("cpu"))
        memories = {"src": pl.Memory.from_numpy(VALUES, engine, copy=False), "dst": pl.Memory(DESC, engine)}
        primitive.execute(stream, **memories)
        held = [weakref.ref(each) for each in (stream.queue, *(memory.buffer for memory in memories.values()))]
        for each in (stream, host):
            holder = threading.Thread(target=each.lock.acquire)  # a thread that the child does not have
            holder.start()
            holder.join()
        if not os.fork():
            signal.alarm(20)
            try:
                primitive.execute(stream, **memories)
            except pl.DeviceError:
                x = pl.Memory(DESC, host.engine)
                pl.Primitive(pl.PrimitiveDesc(host.engine, copy_op())).execute(host, src=x, dst=x)
            del primitive, stream, memories
            gc.collect()
            sys.exit(not all(ref() for ref in held))
        print(os.wait()[1], memories["dst"].to_numpy()[:3].tolist())
    """
    assert python(code) == f"0 {DOUBLED}"


@pytest.mark.parametrize(
    ("status", "launching", "otherwise"),
    [
        ("OUT_OF_RESOURCES", Refused, pl.DeviceError),
        ("MEM_OBJECT_ALLOCATION_FAILURE", pl.OutOfMemory, pl.OutOfMemory),
        ("INVALID_VALUE", pl.DeviceError, pl.DeviceError),
    ],
)
def test_status_codes_become_the_librarys_errors(status, launching, otherwise):
    error = SimpleNamespace(code=getattr(cl.status_code, status))
    assert (type(driver.translate_refusal(error, "")), type(driver.translate(error, ""))) == (launching, otherwise)
