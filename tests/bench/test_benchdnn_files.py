"""Whole command lines and batch files on every engine. benchdnn's own test files join in if they lie beside us."""

import functools
import random
from pathlib import Path

import pytest

import primlib as pl
from primlib.bench.parse.case import Skipped
from primlib.bench.parse.grammar import expand
from primlib.bench.run.runner import run_cases

FILES = Path(__file__).parents[3] / "shared" / "benchdnn"
OWN_FILES = {Path(__file__).with_name("batches") / driver: count for driver, count in [("conv", 34), ("matmul", 26)]}
COUNTS = {  # of each driver's smoke file and ci file
    "conv": (252, 43038),
    "matmul": (208, 5603),
    "pool": (396, 3840),
    "lrn": (144, 432),
    "eltwise": (210, 4800),
    "reorder": (1152, 9834),
    **{"deconv": (224, 34368), "ip": (48, 28941), "softmax": (104, 13888), "reduction": (784, 9120)},
    **{"bnorm": (100, 4445), "gnorm": (188, 3440), "lnorm": (188, 10128), "binary": (250, 6040)},
    **{"concat": (150, 2880), "sum": (52, 1408), "prelu": (32, 1152), "resampling": (72, 704), "shuffle": (20, 96)},
}
RIGHT = ("PASSED", "MISTRUSTED")
SAMPLE = 1  # of each driver on each kernel family; tools/coverage runs whole files
needs_files = pytest.mark.skipif(not FILES.is_dir(), reason="benchdnn's input files are not present")


def benchdnn_file(driver, kind):
    return FILES / driver / f"test_{driver}_{kind}"


SMOKE_FILES = [
    *(pytest.param(path.name, path, id=f"own-{path.name}") for path in OWN_FILES),
    *(pytest.param(driver, benchdnn_file(driver, "smoke"), id=driver, marks=needs_files) for driver in COUNTS),
]


@functools.cache
def read(driver, path):
    return list(expand([f"--{driver}", f"--batch={path}"]))


def is_buildable(case):
    try:
        return bool(case.attr)
    except (Skipped, pl.Unimplemented):
        return False


def assert_all_pass(cases, engine):
    results = list(run_cases(cases, engine))
    faults = [(r.case.repro, r.impl, r.status, r.reason, r.verdict.faults) for r in results if r.status not in RIGHT]
    assert results and not faults


@pytest.mark.parametrize(
    "line",
    [
        "--conv --dir=BWD_WB g2ic6oc10ih7kh3sh2ph1",
        "--matmul --dt=bf16 --bia-dt=f32 --attr-post-ops=sum+relu 2x9x33:1x33x17",
        "--pool --dir=BWD_D ic5ih9kh3sh2ph1",
        "--lrn --dir=BWD_D --tag=axb ic9ih3_alpha0.5",
        "--eltwise --dir=BWD_D --alg=logistic_dst --inplace=true 3x41",
        "--reorder --ddt=s8 --dtag=aBx8b 2x11x5",
    ],
)
def test_a_command_line_passes(engine, line):
    assert_all_pass(expand(line.split()), engine)


@pytest.mark.parametrize("path", OWN_FILES, ids=lambda path: path.name)
def test_our_own_files_have_the_cases_that_their_comments_count_and_all_run(path):
    cases = read(path.name, path)
    assert len(cases) == OWN_FILES[path]
    skipped = [case.values["runtime_dims_masks"] for case in cases if not is_buildable(case)]
    assert skipped == ([(2, 0)] * 3 if path.name == "matmul" else [])
    assert_all_pass(filter(is_buildable, cases), pl.Engine("cpu"))


@needs_files
@pytest.mark.parametrize("driver", COUNTS)
def test_counts(driver):
    smoke, ci = read(driver, benchdnn_file(driver, "smoke")), read.__wrapped__(driver, benchdnn_file(driver, "ci"))
    assert (len(smoke), len(ci)) == COUNTS[driver]


@pytest.mark.parametrize(("driver", "path"), SMOKE_FILES)
def test_a_sample_of_the_smoke_file(opencl, driver, path):
    cases = [case for case in read(driver, path) if is_buildable(case)]
    assert_all_pass(random.Random(opencl.backend.device.family).sample(cases, SAMPLE), opencl)


@pytest.mark.parametrize(("driver", "path"), SMOKE_FILES)
def test_smoke_cases_have_a_kernel(opencl, driver, path):
    for case in read(driver, path)[:: 1 if path in OWN_FILES else 7]:
        is_invalid = case.driver.why_invalid(case.problem, case.values)
        assert is_invalid or case.primitive_desc(opencl).impl_name.startswith("cl:")
