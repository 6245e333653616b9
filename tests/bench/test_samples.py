"""What the tests and tools that cover every primitive rely on in each driver's samples."""

import pytest

import primlib as pl
from primlib.bench.drivers import DRIVERS, driver_of
from primlib.bench.parse.grammar import expand
from primlib.bench.run.runner import run_cases
from primlib.bench.samples import SampleImage, command_lines, huge_cases, sample_cases, typical_ops


@pytest.mark.parametrize("driver", DRIVERS.values(), ids=DRIVERS)
def test_a_driver_has_typical_samples_and_others_and_finds_their_ops_its_own(driver):
    typical = [op for _, op in typical_ops(driver, SampleImage())]
    assert 0 < len(typical) < len(driver.samples) and None not in typical
    cases = [case for sample in driver.samples for case in sample_cases(driver, sample)]
    assert {driver_of(case.op) for case in cases} == {driver}


@pytest.mark.parametrize("driver", DRIVERS.values(), ids=DRIVERS)
def test_the_reference_gives_telling_outputs_for_the_first_case_of_each_sample(driver):
    cases = [sample_cases(driver, sample)[0] for sample in driver.samples]
    assert {result.status for result in run_cases(cases, pl.Engine("cpu"))} == {"PASSED"}


def test_every_huge_case_passes_32_bits():
    assert min(max(desc.size for desc in case.op.descs.values()) for case in huge_cases()) > 2**31


def test_the_command_lines_give_the_samples_back():
    drivers = [driver for driver in DRIVERS.values() if driver.example]
    samples = [(driver, sample) for driver in drivers for sample in driver.samples if sample.kind != "typical"]
    for line, (driver, sample) in zip(command_lines(), samples, strict=True):
        assert list(expand(line.split())) == sample_cases(driver, sample)
