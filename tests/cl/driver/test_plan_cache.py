"""The plan cache. The other tests run without it, because they replace planners."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl import registry
from primlib.cl.driver import plan_cache
from primlib.cl.driver.plan_cache import OpenCLPlanCache
from primlib.planning import tuning
from primlib.planning.implementation import Implementation
from primlib.runtime import fingerprint
from tests.cl.handwritten import VALUES, copy_op, execute, install, plan
from tests.processes import python

DOUBLE = "dst[i] = 2 * src[i];"
MATMUL = pl.Matmul(pl.MemoryDesc((24, 40)), pl.MemoryDesc((40, 48), "f32", "any"))


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Gives an engine the plan cache of a new process, over one folder."""
    monkeypatch.setenv("PRIMLIB_PLAN_CACHE", "1")

    def replace(engine, **device):
        backend = engine.backend
        with monkeypatch.context() as patch:
            patch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))
            cache = OpenCLPlanCache(dataclasses.replace(backend.device, **device), backend.compiler)
        monkeypatch.setattr(backend, "plan_cache", cache)
        return cache

    return replace


@pytest.fixture
def asked(monkeypatch):
    """The names of the implementations that have been asked for plans."""
    names, plans = [], Implementation.plans
    monkeypatch.setattr(Implementation, "plans", lambda self, *args: names.append(self.name) or plans(self, *args))
    return names


@pytest.fixture
def uncompiled(opencl, monkeypatch):
    monkeypatch.setattr(opencl.backend.compiler, "_schedule", lambda program: None)  # so only a self-check builds
    return opencl


def facts(pd):
    calls = [call.without_launch() for call in pd.build().calls]
    return pd.impl_name, pd.is_generic, pd.plan, pd.algorithm, dict(pd.descs), pd.scratchpad_size, calls


def problems():
    desc, length = pl.MemoryDesc, pl.Dim("length")
    image, filters = desc((2, 32, 16, 16), "f32", "any"), desc((32, 32, 3, 3), "f32", "any")
    return [
        (MATMUL, None),
        (MATMUL, pl.Attr([pl.PostEltwise("relu")])),
        (MATMUL, pl.Attr([pl.PostEltwise("relu", alpha=0.5)])),
        (MATMUL, pl.Attr([pl.PostFormula(pl.expr.variable("value") * 2)])),
        (MATMUL, pl.Attr([pl.PostFormula(pl.expr.variable("value") * 3)])),
        (pl.Matmul(desc((24, 40), strides=(64, 1)), MATMUL.weights), None),
        (pl.ConvForward(image, filters, padding=1, algorithm="winograd", training=False), None),
        (pl.InnerProductForward(desc((3, 16)), desc((8, 16))), None),
        (pl.Reorder(desc((2, 5, 3, 3)), desc((2, 5, 3, 3), "f16", "nChw8c")), None),
        (pl.SoftmaxForward(desc((128, 128)), axis=1), None),
        (pl.SoftmaxForward(desc((length, 128)), axis=1), None),
    ]


def test_a_cached_plan_is_the_planners_own(uncompiled, restart, asked):
    planned = [facts(pl.PrimitiveDesc(uncompiled, *problem)) for problem in problems()]
    for _ in "storing", "loading":
        restart(uncompiled)
        asked.clear()
        assert [facts(pl.PrimitiveDesc(uncompiled, *problem)) for problem in problems()] == planned
    assert not asked


def test_the_key_covers_all_that_dispatch_depends_on(cpu_family, restart, asked, monkeypatch, tmp_path):
    def is_planned(device=None, **options):
        restart(cpu_family, **device or {})
        asked.clear()
        pl.PrimitiveDesc(cpu_family, MATMUL, **options)
        return bool(asked)

    assert is_planned() and not is_planned()
    assert is_planned(impl="cl:matmul:ref") and is_planned(prefer="cl:matmul:ref")
    assert is_planned({"compute_units": 99}) and is_planned({"family": "gpu"})
    monkeypatch.setattr(cpu_family.backend.compiler, "driver_identity", "next year's")
    assert is_planned()
    monkeypatch.setattr(fingerprint, "of_sources", lambda: "edited")
    assert is_planned()
    monkeypatch.setenv("PRIMLIB_SKIP_IMPL", "tiled_gpu")
    assert is_planned() and not is_planned()
    monkeypatch.setattr(cpu_family, "winograd", False)
    assert is_planned() and not is_planned()
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "tuning.json"))
    tuning.store(cpu_family.backend.device, MATMUL, pl.Attr(), {"impl": "cl:matmul:ref", "plan": ""})
    assert is_planned() and not is_planned()
    assert pl.PrimitiveDesc(cpu_family, MATMUL).plan.origin == "tuned"
    monkeypatch.setattr(registry, "PLUGGED", {pl.Matmul: [Implementation("mine", lambda *problem: ())]})
    assert is_planned() and is_planned()


def test_the_fingerprint_follows_the_text_and_not_the_place(tmp_path, monkeypatch):
    def of(folder, template):
        (folder / "cl").mkdir(parents=True)
        (folder / "cl/kernel.cl.mako").write_text(template)
        (folder / "cl/.#kernel.cl.mako").symlink_to(folder / "nowhere")  # as an editor leaves it
        monkeypatch.setattr(fingerprint, "PACKAGE", folder)
        return fingerprint.of_sources.__wrapped__()

    assert of(tmp_path / "a", "x") == of(tmp_path / "b", "x") != of(tmp_path / "c", "y")


def truncate(cache, path):
    os.truncate(path, path.stat().st_size // 2)


def swap_for_another_entry(cache, path):
    cache.disk.store("another", b"{}")
    shutil.copy(cache.disk._path("another"), path)


@pytest.mark.parametrize("damage", [truncate, swap_for_another_entry, lambda cache, path: path.unlink()])
def test_each_damaged_file_is_rebuilt(cpu_family, restart, asked, monkeypatch, damage):
    install(monkeypatch, only=[plan(DOUBLE)])
    cache = restart(cpu_family)
    pl.PrimitiveDesc(cpu_family, copy_op()).build()
    paths = list(cache.disk.folder.iterdir())
    assert len(paths) == 2  # the plan and its source
    for path in paths:
        damage(cache, path)
        for is_damaged in True, False:
            restart(cpu_family)
            asked.clear()
            assert_array_equal(execute(pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op()))), 2 * VALUES)
            assert bool(asked) == is_damaged


@pytest.mark.parametrize("payload", [b"\x80\x04N.", b"[]", b'{"choice": [1], "calls": []}', b"[" * 10**5])
def test_a_foreign_entry_is_a_miss(cpu_family, restart, monkeypatch, payload):
    monkeypatch.setattr(restart(cpu_family).disk, "load", lambda key: payload)
    assert pl.PrimitiveDesc(cpu_family, MATMUL).impl_name == "cl:matmul:panel_cpu"


def test_an_entry_of_version_1_still_loads(cpu_family, restart, asked, monkeypatch):
    entries = json.loads(Path(__file__).with_name("plans-v1.json").read_text())
    entry = json.dumps(entries["plan"]).encode()
    monkeypatch.setattr(restart(cpu_family).disk, "load", lambda key: entries.get(key, "").encode() or entry)
    assert_array_equal(execute(pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op()))), 2 * VALUES)
    assert not asked


def test_a_choice_that_dispatch_no_longer_makes_is_replaced(cpu_family, restart, monkeypatch):
    restart(cpu_family)
    install(monkeypatch, first=[plan("dst[i] = 0;")], last=[plan(DOUBLE)])
    pl.PrimitiveDesc(cpu_family, copy_op())
    install(monkeypatch, first=[], last=[plan(DOUBLE)])  # as if its self-check now failed
    assert_array_equal(execute(pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op()))), 2 * VALUES)
    assert pl.PrimitiveDesc(cpu_family, copy_op()).impl_name == "last"


def test_a_cached_plan_takes_unaligned_views(gpu_family, restart):
    desc, values = pl.MemoryDesc((1024,)), np.arange(1040, dtype="f4")
    for _ in "storing", "loading":
        restart(gpu_family)
        squaring = pl.Primitive(pl.PrimitiveDesc(gpu_family, pl.EltwiseForward(desc, algorithm="square")))
    dst = pl.Memory(desc, gpu_family)
    squaring.execute(pl.Stream(gpu_family), src=pl.Memory.from_numpy(values, gpu_family).view(desc, 4), dst=dst)
    assert_array_equal(dst.to_numpy(), values[1:1025] ** 2)
    assert squaring.pd.chosen_plan.launches


def test_a_folder_that_cannot_be_made_costs_only_time(cpu_family, restart, tmp_path):
    (tmp_path / plan_cache.FORMAT).touch()
    restart(cpu_family)
    assert pl.PrimitiveDesc(cpu_family, MATMUL).impl_name == "cl:matmul:panel_cpu"


def test_a_process_adds_only_so_many_sizes(cpu_family, restart, monkeypatch):
    monkeypatch.setattr(plan_cache, "MAX_NEW_SIZES", 2)
    cache = restart(cpu_family)
    for size in range(1, 6):
        pl.PrimitiveDesc(cpu_family, pl.SoftmaxForward(pl.MemoryDesc((pl.Dim("rows"), size)), axis=1))
    assert len(list(cache.disk.folder.iterdir())) == 2


def test_a_warm_start_loads_no_planner_and_no_template(tmp_path):
    code = """
        from primlib import graph
        g = graph.Graph()
        g.output("y", graph.relu(g.input("x", (pl.Dim("batch"), 8)) @ np.ones((8, 16))))
        y = g.compile(pl.Engine("opencl-cpu")).run({"x": np.ones((3, 8))})["y"]
        planning = ("mako", "primlib.cl.ops.", "primlib.cl.cores", "primlib.cl.codegen")
        print(y.sum(), any(name.startswith(planning) for name in sys.modules))
    """
    runs = [python(code, PRIMLIB_CACHE_DIR=tmp_path, PRIMLIB_PLAN_CACHE=None) for _ in range(2)]
    assert runs == ["384.0 True", "384.0 False"]


def test_a_process_stores_the_classes_between_those_that_it_met(tmp_path):
    code = """
        import sys, threading
        import numpy as np
        import primlib as pl
        from primlib import graph

        g = graph.Graph()
        g.output("y", g.input("x", (pl.Dim("batch"), pl.Dim("length"), 8)) @ np.ones((8, 16)))
        program = g.compile(pl.Engine("opencl-cpu"))
        totals = [float(program.run({"x": np.ones((*shape, 8))})["y"].sum()) for shape in SHAPES]
        for thread in threading.enumerate():
            if thread.name == "primlib-planner":
                thread.join()
        print(totals, "mako" in sys.modules or "primlib.cl.ops.matmul" in sys.modules)
    """
    settings = {"PRIMLIB_CACHE_DIR": tmp_path, "PRIMLIB_PLAN_CACHE": None}
    assert python(code.replace("SHAPES", "[(2, 5), (8, 30)]"), **settings) == "[1280.0, 30720.0] True"
    assert python(code.replace("SHAPES", "[(2, 20), (3, 9), (7, 6)]"), **settings) == "[5120.0, 3456.0, 5376.0] False"
