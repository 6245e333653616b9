"""Whole command lines on every engine, and benchdnn's own test files where they lie beside the checkout."""

import functools
import random
from pathlib import Path

import pytest

import primlib as pl
from primlib.bench.parse.case import Skipped
from primlib.bench.parse.grammar import expand
from primlib.bench.run.runner import run_cases

FILES = Path(__file__).parents[3] / "shared" / "benchdnn"
COUNTS = {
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


@functools.cache
def read(driver, kind):
    return list(expand([f"--{driver}", f"--batch={FILES / driver / f'test_{driver}_{kind}'}"]))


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
def test_each_driver(engine, line):
    assert_all_pass(expand(line.split()), engine)


@needs_files
@pytest.mark.parametrize("driver", COUNTS)
def test_counts(driver):
    assert (len(read(driver, "smoke")), len(read.__wrapped__(driver, "ci"))) == COUNTS[driver]


@needs_files
@pytest.mark.parametrize("driver", COUNTS)
def test_a_sample_of_the_smoke_file(opencl, driver):
    cases = [case for case in read(driver, "smoke") if is_buildable(case)]
    assert_all_pass(random.Random(opencl.backend.device.family).sample(cases, SAMPLE), opencl)


@needs_files
@pytest.mark.parametrize("driver", COUNTS)
def test_smoke_cases_have_a_kernel(opencl, driver):
    for case in read(driver, "smoke")[::7]:
        assert case.driver.why_invalid(case.problem, case.values) or case.primitive_desc(opencl).impl_name[:3] == "cl:"
