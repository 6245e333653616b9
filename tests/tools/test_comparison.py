import dataclasses

import pytest

from tools.comparison import report

TINY = {
    "conv": ["--conv", "ic5ih7oc18oh4kh3sh2ph1"],
    "matmul": ["--matmul", "9x20:20x18", "2x9x20:2x20x18"],
}


@pytest.fixture(autouse=True)
def tiny_suites(monkeypatch):
    monkeypatch.setattr(report, "SUITES", TINY)
    monkeypatch.setattr(report, "prepare_peers", lambda threads: None)  # it changes the whole process


def test_it_reports_each_problem_and_the_overheads(capsys):
    assert report.main(["--rounds=1", "conv", "matmul", "python"]) == 0
    starts = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line[:1].strip()]
    assert starts[1:] == [
        *("FMA", "conv,", "ic5ih7oc18oh4kh3sh2ph1", "geometric"),
        *("matmul,", "9x20:20x18", "2x9x20:2x20x18", "geometric", "cached", "import"),
    ]


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_one_wrong_element_stops_it(monkeypatch, capsys, error):
    real = report.primlib_side

    def faulty(*arguments):
        side = real(*arguments)

        def output(result):
            values = side.output(result)
            values.flat[-1] += error
            return values

        return dataclasses.replace(side, output=output)

    monkeypatch.setattr(report, "primlib_side", faulty)
    with pytest.raises(SystemExit, match="1"):
        report.main(["--rounds=1", "matmul"])
    assert "primlib differs from the reference on --matmul 9x20:20x18" in capsys.readouterr().err


@pytest.mark.parametrize(("argument", "message"), [("lenet", "suite is 'lenet'"), ("--rounds=0", "at least 1")])
def test_bad_arguments(capsys, argument, message):
    with pytest.raises(SystemExit, match="2"):
        report.main([argument])
    assert message in capsys.readouterr().err
