import pytest

import primlib as pl
from primlib.cl.profiles import profile_engine
from tests.cl.plans import variants
from tools.gpu.fit import fit, model_terms
from tools.gpu.suites import SUITES, VERIFY, cases, implementations


def test_the_verify_suite_reaches_every_implementation_of_a_gpu():
    engine, missed = profile_engine("h100"), set(implementations())
    for case in cases(VERIFY):
        kind = type(case.op).__name__
        if any(name.startswith(f"{kind} ") for name in missed):
            missed -= {f"{kind} {name}" for name in case.implementations(engine)}
    assert not missed


def test_every_problem_reaches_a_worker_as_it_is():
    for case in (case for lines in SUITES.values() for case in cases(lines)):
        [again] = cases(case.repro)
        assert (again.op, again.attr) == (case.op, case.attr)


def test_the_fit_finds_the_constants_behind_the_times():
    engine, samples = profile_engine("h100"), []
    for size, depth in (64, 8192), (300, 300), (1024, 64), (2048, 2048), (96, 1000):
        op = pl.Matmul(pl.MemoryDesc((size, depth)), pl.MemoryDesc((depth, size)))
        for pd in variants(engine, op, pl.Attr(), impl="cl:matmul:tiled_gpu"):
            terms = model_terms(pd)
            speed = 0.5 if "128x256" in terms["tile"] else 0.2
            clocks = terms["product_clocks"] / speed + terms["stores"] * 0.3 + terms["waves"] * 700 + 9000
            samples.append(terms | {"ms": (clocks + terms["further_launches"] * 4000) / 1500e3})
    fitted = fit(samples, megahertz=1500)
    assert list(fitted["constants"].values()) == pytest.approx([0.3, 700, 4000, 9000], rel=1e-3)
    assert fitted["speeds"]["tiled_gpu FmaKernel 128x256x8/64x64"] == pytest.approx(0.5, rel=1e-3)
    assert fit(samples[:5], megahertz=1500) is None
