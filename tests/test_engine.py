import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlib as pl
from primlib.cl.driver import probes
from primlib.cl.driver.backend import OpenCLBackend
from tests.processes import python


def test_import_and_the_reference_load_nothing_heavy():
    code = """
        pl.Memory.from_numpy(np.ones(3), pl.Engine("cpu"))
        print({"pyopencl", "mako", "ml_dtypes", "rich", "platformdirs", "numpy.ma"} & set(sys.modules))
    """
    assert python(code) == "set()"


def test_threads_that_open_a_device_at_once_get_equal_engines():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        print(len(set(ThreadPoolExecutor(8).map(pl.Engine, ["opencl-cpu"] * 8))))
    """
    assert python(code) == "1"


def test_engines_are_equal_when_device_and_settings_are(monkeypatch):
    monkeypatch.delenv("PRIMLIB_NUM_THREADS", raising=False)
    whole = pl.Engine("opencl-cpu")
    assert whole == pl.Engine("opencl-cpu:0") == pl.Engine("opencl-cpu", threads=10**6) != pl.Engine("cpu")
    assert pl.Engine("auto") == pl.Engine("opencl")


def test_the_environment_gives_the_default_kind(monkeypatch):
    monkeypatch.setenv("PRIMLIB_ENGINE", " CPU ")
    assert pl.Engine() == pl.Engine("cpu") != pl.Engine("opencl")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "tpu"}, "kind is 'tpu'; it must be one of auto, gpu"),
        ({"kind": 0}, "kind is 0"),
        ({"kind": "gpu:x"}, "the index in kind is 'x'"),
        ({"kind": "gpu:0", "index": 1}, "only once"),
        ({"kind": "cpu", "index": 1}, "only index 0"),
        ({"kind": "opencl", "index": -1}, "index is -1"),
        ({"threads": 0}, "threads is 0; it must be at least 1"),
        ({"threads": 1.5}, "threads is 1.5"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.Engine(**arguments)


@pytest.mark.parametrize("name", ["PRIMLIB_ENGINE", "PRIMLIB_NUM_THREADS", "PRIMLIB_KERNELS"])
def test_a_bad_variable_is_named(monkeypatch, name):
    monkeypatch.delenv("PRIMLIB_ENGINE", raising=False)
    monkeypatch.setenv(name, "fast")
    with pytest.raises(pl.InvalidArgument, match=f"{name} is 'fast'"):
        pl.Engine()


@pytest.mark.parametrize("kind", ["auto", "gpu", "opencl-cpu"])
def test_a_missing_device_lists_those_present(cpu_family, kind):
    with pytest.raises(pl.DeviceError, match="device 99") as caught:
        pl.Engine(kind, 99)
    assert cpu_family.backend.device.name in str(caught.value)


def test_a_feature_is_probed_once(cpu_family, monkeypatch):
    calls = []
    monkeypatch.setattr(probes, "probe", lambda backend, feature: calls.append(feature) or f"no {feature}")
    backend = OpenCLBackend(cpu_family.backend.handle, cpu_family.backend.context, cpu_family.backend.compiler, "gpu")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(backend.device.why_unsupported, ["magic"] * 4)) == ["no magic"] * 4
    assert calls == ["magic"]


def test_a_gpu_shares_no_host_array(cpu_family, monkeypatch):
    backend = cpu_family.backend
    monkeypatch.setattr(backend, "device", dataclasses.replace(backend.device, is_cpu=False))
    with pytest.raises(pl.InvalidArgument, match="not a CPU device"):
        pl.Memory.from_numpy(np.ones(3, "f4"), cpu_family, copy=False)
