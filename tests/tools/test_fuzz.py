from multiprocessing.connection import Connection

import pytest

import primlib as pl
from primlib.bench.drivers import DRIVERS, driver_of
from primlib.cl import registry
from primlib.graph import Program
from primlib.planning import advice
from tools.fuzzing import log
from tools.fuzzing.check import DISPATCH, Checker, targets
from tools.fuzzing.draws import BLOCK_SEEDS, Draw
from tools.fuzzing.main import main
from tools.fuzzing.problem import GENERATORS, FuzzProblem
from tools.fuzzing.programs import ProgramChecker
from tools.fuzzing.samples import from_samples

PLUGIN = """
import dataclasses, os, time
import primlib as pl
from primlib import plugin
from primlib.cl import registry
from tools.fuzzing.check import engine

[reorder_ref] = [each for each in registry.built_in(pl.Reorder) if each.name == "cl:reorder:ref"]

def plant(name, planner):
    def on_gpus(op, attr, device):
        device.require_family("gpu")
        return planner(op, attr, device)
    plugin.register(pl.Reorder)(plugin.implementation(name)(on_gpus))

def idle(op, attr, device):
    return [dataclasses.replace(plan, launches=()) for plan in reorder_ref.plans(op, attr, device)]

def doubled(op, attr, device):
    return reorder_ref.plans(op, pl.Attr([pl.PostEltwise("linear", 2)]), device)

def unless_dispatched(action):
    def planner(op, attr, device):
        plugin.require(device is not engine("gpu").backend.device, "dispatch asks")
        action()
    return planner
"""


def draws(count):
    """Seeds with their problems, no two from one series."""
    return (
        (seed, FuzzProblem.of(seed))
        for block in range(count // 2)
        for seed in (block * BLOCK_SEEDS, block * BLOCK_SEEDS + 1)
    )


@pytest.fixture(scope="module")
def copy():
    """The seed of a plain reorder of f32."""
    plain = ((seed, problem.op) for seed, problem in draws(4000) if problem.attr == pl.Attr())
    reorders = ((seed, op) for seed, op in plain if isinstance(op, pl.Reorder) and op.src.size > 10)
    return next(seed for seed, op in reorders if op.src.dtype == op.dst.dtype == "f32")


def planted(tmp_path, seed, lines, *more):
    (tmp_path / "faults.py").write_text(PLUGIN + "\n".join(lines))
    status = main([str(seed), f"--plugin={tmp_path}/faults.py", f"--log={tmp_path}/log", *more])
    return status, {run.impl: "\n".join(run.faults) for run in log.read([tmp_path / "log"])[seed].runs}


def test_the_draw_is_valid_and_reaches_every_implementation():
    wanted = {(kind, each.name) for kind, listed in registry.all_built_in().items() for each in listed}
    wanted.remove((pl.Reorder, "cl:reorder:winograd"))  # it runs with each convolution that packs its weights
    for number, (_, problem) in enumerate(draws(12_000)):
        if number >= 1500 and not wanted:  # each new generator moves the first draw that reaches a rare one
            break
        problem.op.check_attr(problem.attr)
        if type(problem.op) not in dict(wanted):
            continue
        for family, each in targets(problem):
            if (type(problem.op), each.name) in wanted and Checker(problem).forced(family, each):
                wanted.remove((type(problem.op), each.name))
    assert not wanted


def test_the_members_of_a_series_differ_in_size_alone():
    for block in range(40):
        series = [FuzzProblem.of(block * BLOCK_SEEDS + place) for place in (1, 2, BLOCK_SEEDS - 1)]
        assert len({problem.digest for problem in series}) == len(series)
        assert len({(type(each.op), *(desc.dtype for desc in each.op.descs.values())) for each in series}) == 1
        assert FuzzProblem.of(block * BLOCK_SEEDS + 1) == series[0]


def test_each_generator_makes_the_ops_of_the_driver_that_it_names():
    made = {(name, driver_of(generator(Draw(1))).name) for _, name, generator in GENERATORS}
    assert made == {(name, name) for name in DRIVERS}


@pytest.mark.parametrize("driver", DRIVERS.values(), ids=DRIVERS)
def test_any_driver_can_be_fuzzed_around_its_samples(driver):
    ops = [from_samples(driver, Draw(block * BLOCK_SEEDS + block % 2)) for block in range(8)]
    assert {driver_of(op) for op in ops} == {driver} and len(set(ops)) > 4


def test_a_slice_passes_in_shards_and_is_not_run_twice(tmp_path, capsys):
    seeds, logs = ["0:4", f"{2 * BLOCK_SEEDS + 1}:{2 * BLOCK_SEEDS + 9}:2"], [tmp_path / "first", tmp_path / "second"]
    assert main([*seeds, f"{BLOCK_SEEDS}", "--shard=0/2", f"--log={logs[0]}"]) == 0, capsys.readouterr().out
    assert BLOCK_SEEDS not in log.read(logs[:1])
    logs[0].write_text(logs[0].read_text() + '\n{"version": 1, "see')  # as a kill leaves it
    assert main([*seeds, f"--log={logs[1]}", f"--include={logs[0]}"]) == 0
    assert not logs[1].exists()
    assert capsys.readouterr().out.splitlines()[-1].startswith("seeds:8 problems:8 ")


def test_planted_faults_are_found_and_a_crash_ends_nothing(tmp_path, monkeypatch, capsys, copy):
    monkeypatch.setenv("PRIMLIB_SKIP_IMPL", "vector,transpose")
    lines = ['plant("idle", idle)', 'plant("doubled", doubled)']
    lines += ['plant("crash", unless_dispatched(os.abort))']
    status, faults = planted(tmp_path, copy, lines)
    assert status == 1
    assert faults["crash"] == "the process crashed with status -6"
    assert "elements are wrong" in faults["doubled"]
    assert "still hold the NaN" in faults["idle"]
    assert faults["cl:reorder:ref"] == ""
    output = capsys.readouterr().out
    assert f"FAILED tools/fuzz {copy}: doubled" in output
    assert "PRIMLIB_KERNELS=gpu primlib bench --reorder --impl=doubled" in output
    assert " failures:3 " in output


def test_a_hang_is_a_finding(tmp_path, monkeypatch, copy):
    monkeypatch.setenv("PRIMLIB_SKIP_IMPL", "cl:")
    asleep, poll = tmp_path / "asleep", Connection.poll

    def poll_until_asleep(pipe, timeout):
        """On a busy machine sound work takes over a second too, so the time runs out only during the planted hang."""
        while not poll(pipe, timeout):
            if asleep.exists():
                asleep.rmdir()
                return False
        return True

    monkeypatch.setattr(Connection, "poll", poll_until_asleep)
    hang = f"lambda: (os.mkdir({str(asleep)!r}), time.sleep(1000))"
    lines = ['plant("idle", idle)', f'plant("hang", unless_dispatched({hang}))']
    status, faults = planted(tmp_path, copy, lines, "--timeout=1")
    assert (status, faults["hang"]) == (1, "it hung for 1 s")
    assert "still hold the NaN" in faults["idle"]


def test_an_exception_in_the_advice_is_found_though_a_fast_kernel_takes_the_problem(monkeypatch, copy):
    checker = Checker(FuzzProblem.of(copy))
    assert ("cpu", DISPATCH) in checker.targets()
    [sound] = checker.runs("cpu", DISPATCH)
    assert not sound.faults

    monkeypatch.setitem(advice._CHANGES, "no scales", lambda op, attr: attr.scales["weights"])
    [broken] = checker.runs("cpu", DISPATCH)
    assert "KeyError" in broken.faults[-1]
    assert "--impl=all" in checker.describe(broken)[-1]


def test_some_random_programs_pass(capsys):
    assert main(["--programs", "0:4", "--unoptimised=*"]) == 0, capsys.readouterr().out
    assert capsys.readouterr().out.splitlines()[-1].startswith("seeds:4 problems:4 ")


@pytest.mark.usefixtures("unoptimised")
def test_a_program_with_wrong_results_is_found(monkeypatch):
    run = Program.run

    def spoiled(program, inputs):
        results = run(program, inputs)
        return results if program.engine == pl.Engine("cpu") else {name: x + 1 for name, x in results.items()}

    monkeypatch.setattr(Program, "run", spoiled)
    checker = ProgramChecker(0)
    [found] = checker.runs(*checker.targets()[0])
    assert "are wrong" in found.faults[0]
