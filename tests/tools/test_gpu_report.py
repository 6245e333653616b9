from primlib.cl.profiles import profile_engine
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
