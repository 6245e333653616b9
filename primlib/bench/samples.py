"""The drivers' sample problems, for the tests and tools that cover every primitive. `driver.Sample` describes them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from primlib.bench.driver import Driver, Sample
from primlib.bench.drivers import COMMAND_LINE_DRIVERS, DRIVERS
from primlib.bench.parse.case import Case, Skipped
from primlib.bench.parse.grammar import expand
from primlib.errors import InvalidArgument
from primlib.op import Op

HUGE = 2**27 + 3  # a sample has at least 16 elements for each of its `{n}`, so this gives more than 2^31


@dataclass(frozen=True)
class SampleImage:
    """What the placeholders of a typical sample stand for."""

    n: int = 2  # the input's batch, channels, height and width
    c: int = 4
    h: int = 3
    w: int = 5
    oc: int = 6  # the output's channels, height and width, where they are free to differ from the input's
    oh: int = 6
    ow: int = 2
    dt: str = "f32"
    tag: str = "abx"  # the layout of images
    wtag: str = "abx"  # the layout of weights


def sample_cases(driver: Driver, sample: Sample, n: int | None = None) -> list[Case]:
    """Return the cases of a sample, with `n` in place of its own if that is given."""
    image = SampleImage(n=sample.n if n is None else n)
    return list(expand(sample.arguments.format(**asdict(image)).split(), driver))


def typical_ops(driver: Driver, image: SampleImage) -> Iterator[tuple[Sample, Op | None]]:
    """Yield each typical sample of the driver with its op on this image, or with None if the op refuses the image."""
    for sample in driver.samples:
        if sample.kind == "typical":
            [case] = expand(sample.arguments.format(**asdict(image)).split(), driver)
            try:
                op = case.op
            except (InvalidArgument, Skipped):
                op = None
            yield sample, op


def small_cases() -> Iterator[Case]:
    """Yield the cases of every small sample, which are for a simulator."""
    for driver in DRIVERS.values():
        for sample in driver.samples:
            if sample.kind == "small":
                yield from sample_cases(driver, sample)


def huge_cases() -> Iterator[Case]:
    """Yield the cases of the small and larger samples that can grow, each with a tensor of over 2^31 elements."""
    for driver in DRIVERS.values():
        for sample in driver.samples:
            if sample.kind != "typical" and "{n}" in sample.arguments:
                yield from sample_cases(driver, sample, HUGE)


def command_lines(drivers: Mapping[str, Driver] = COMMAND_LINE_DRIVERS) -> list[str]:
    """Return the arguments of `primlib bench` for each small and larger sample. Together they check a real device."""
    return [
        f"--{driver.name} {sample.arguments.format(n=sample.n)}"
        for driver in drivers.values()
        for sample in driver.samples
        if sample.kind != "typical"
    ]
