import dataclasses
import functools
import math
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import primlib as pl
from tests.support import opencl_engine

os.environ["PRIMLIB_TUNING_FILE"] = os.devnull
os.environ["PRIMLIB_PLAN_CACHE"] = "0"  # tests replace planners and their constants, which no key covers
os.environ.pop("PRIMLIB_SKIP_IMPL", None)
os.environ.pop("PRIMLIB_WINOGRAD", None)
os.environ.pop("PRIMLIB_RECORD", None)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """A kernel that does not build must fail its test, though a user would get the next implementation."""
    config.addinivalue_line("filterwarnings", "error::primlib.errors.DriverWarning")
    config.addinivalue_line("markers", "long: takes half a minute or more from cold caches, so it runs first")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """A long test that started last would leave the other processes idle."""
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


@pytest.fixture(autouse=True)
def without_compile_workers(request, monkeypatch):
    """The test processes keep every core busy as it is."""
    if "compiler" not in request.module.__name__:
        monkeypatch.setattr("primlib.cl.driver.compiler.MIN_QUEUE_FOR_PROCESSES", math.inf)


@pytest.fixture(autouse=True, scope="session")
def source_keys_are_checked():
    """In every test, a source that is found by its `source_key` must be the one that rendering would give."""
    from primlib.cl.codegen import render

    render_once, render_again = render._render_once, render._render

    @functools.wraps(render_once)
    def checked(keyed, aligned):
        hits = render_once.cache_info().hits
        source = render_once(keyed, aligned)
        if render_once.cache_info().hits > hits:
            assert source == render_again(keyed.launch, aligned)
        return source

    checked.cache_clear, checked.cache_info = render_once.cache_clear, render_once.cache_info
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(render, "_render_once", checked)
        yield


@pytest.fixture(scope="session")
def cpu_family():
    """An OpenCL device that runs the kernels tuned for CPUs. Without OpenCL this fails; it never skips."""
    return opencl_engine("cpu")


@pytest.fixture(scope="session")
def gpu_family():
    """An OpenCL device, a GPU if there is one, that runs the GPU kernels."""
    return opencl_engine("gpu")


@pytest.fixture(scope="session", params=["cpu_family", "gpu_family"])
def opencl(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=["reference", "cpu_family", "gpu_family"])
def engine(request):
    return pl.Engine("cpu") if request.param == "reference" else request.getfixturevalue(request.param)


@pytest.fixture
def unoptimised(monkeypatch):
    """Compile several times sooner. This is for sweeps over a GPU kernel's tiles, if another test optimises it."""
    from primlib.cl.driver.compiler import Compiler

    with_device_options = Compiler._with_device_options

    def without_optimiser(compiler, call):
        return with_device_options(compiler, dataclasses.replace(call, options=f"{call.options} -cl-opt-disable"))

    monkeypatch.setattr(Compiler, "_with_device_options", without_optimiser)


@pytest.fixture
def held_stream(cpu_family):
    """A stream that runs nothing until the function that comes with it is called."""
    from primlib.cl.driver.opencl import cl

    stream = pl.Stream(cpu_family)
    gate = cl.UserEvent(cpu_family.backend.context)
    cl.enqueue_barrier(stream.queue.handle, [gate])

    def release():
        if gate.command_execution_status != cl.command_execution_status.COMPLETE:
            gate.set_status(cl.command_execution_status.COMPLETE)

    yield stream, release
    release()
