import re

import pytest

import primlib as pl
from primlib.cl.registry import BUILT_IN
from primlib.planning import tuning
from primlib.planning.implementation import Implementation
from primlib.planning.require import require_types
from tests.cl.handwritten import copy_op, install, plan


@pytest.fixture
def listed(cpu_family, monkeypatch):
    """An engine with four implementations, which fails if anything is compiled."""
    install(monkeypatch, planless=[], fast=[plan("")], slow=[plan("")])
    picky = Implementation("picky", lambda op, attr, device: require_types(op, ["bf16"], "src"))
    BUILT_IN[pl.EltwiseForward].insert(0, picky)
    monkeypatch.setattr(cpu_family.backend, "compiler", None)
    return cpu_family


def test_the_report_has_every_implementation_in_order(listed):
    report = pl.dispatch(listed, copy_op())
    assert [(entry.name, entry.status, entry.reason) for entry in report.entries] == [
        ("picky", "declined", "src is f32; needs bf16"),
        ("planless", "declined", f"none of its plans fits {listed.name}"),
        ("fast", "chosen", ""),
        ("slow", "eligible", ""),
    ]
    assert "\n  fast      chosen\n  picky     declined  src is f32; needs bf16\n" in str(report)
    assert pl.PrimitiveDesc(listed, copy_op()).impl_name == "fast"


def test_a_descriptor_asks_no_implementation_after_its_choice(listed):
    BUILT_IN[pl.EltwiseForward].append(Implementation("unasked", lambda *_: pytest.fail("it was asked")))
    assert pl.PrimitiveDesc(listed, copy_op()).impl_name == "fast"


def test_impl_forces_one(listed):
    assert pl.PrimitiveDesc(listed, copy_op(), impl="slow").impl_name == "slow"
    with pytest.raises(pl.Unimplemented, match=r"(?s)picky declines.*src is f32") as caught:
        pl.PrimitiveDesc(listed, copy_op(), impl="picky")
    assert [entry.status for entry in caught.value.report.entries] == ["declined", "declined", "eligible", "eligible"]
    with pytest.raises(pl.InvalidArgument, match="impl is 'best'; it must be one of picky, planless, fast, slow"):
        pl.PrimitiveDesc(listed, copy_op(), impl="best")


def test_prefer_puts_one_first_and_forces_nothing(listed):
    preferred = pl.PrimitiveDesc(listed, copy_op(), prefer="slow")
    assert (preferred.impl_name, preferred.is_forced) == ("slow", False)
    assert pl.PrimitiveDesc(listed, copy_op(), prefer="picky").impl_name == "fast"
    with pytest.raises(pl.InvalidArgument, match="prefer is 'best'; it must be one of picky"):
        pl.PrimitiveDesc(listed, copy_op(), prefer="best")


@pytest.mark.parametrize(("stored", "chosen"), [("slow", "slow"), ("cl:eltwise:retired", "fast")])
def test_a_tuned_name_counts_only_while_it_is_offered(listed, monkeypatch, tmp_path, stored, chosen):
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "tuning.json"))
    tuning.store(listed.backend.device, copy_op(), pl.Attr(), {"impl": stored, "plan": ""})
    assert pl.PrimitiveDesc(listed, copy_op()).impl_name == chosen


def test_a_descriptor_has_its_sources_without_a_compile(listed):
    [source] = pl.PrimitiveDesc(listed, copy_op()).sources
    assert "void handwritten(" in source
    assert pl.PrimitiveDesc(pl.Engine("cpu"), copy_op()).sources == ()


@pytest.mark.parametrize(("name", "status"), [("my:relu:ref", "chosen"), ("my:relu", "declined")])
def test_a_plug_in_is_generic_by_its_name(listed, name, status):
    BUILT_IN[pl.EltwiseForward][:] = [pl.plugin.implementation(name)(lambda *_: [plan("")])]
    [entry] = pl.dispatch(listed, pl.EltwiseForward(pl.MemoryDesc((64,), "f64"), algorithm="relu")).entries
    assert (entry.status, entry.is_generic) == (status, status == "chosen")


def test_a_problem_that_all_decline_is_unimplemented(listed):
    del BUILT_IN[pl.EltwiseForward][1:]
    with pytest.raises(pl.Unimplemented, match=r"(?s)no implementation takes EltwiseForward.*needs bf16"):
        pl.PrimitiveDesc(listed, copy_op())


@pytest.mark.parametrize("name", ["engine", "op", "attr", "hint"])
def test_an_argument_of_the_wrong_type_is_named(name):
    with pytest.raises(pl.InvalidArgument, match=f"{name} has type str; it must be .*, not 'cpu'"):
        pl.PrimitiveDesc(**{"engine": pl.Engine("cpu"), "op": copy_op(), name: "cpu"})


@pytest.mark.parametrize(
    ("setting", "answers"), [("dispatch", 4), ("ALL", 4), ("profile,dispatch", 4), ("profile", 0), ("0", 0), ("", 0)]
)
def test_verbose_prints_the_report(listed, monkeypatch, capsys, setting, answers):
    monkeypatch.setenv("PRIMLIB_VERBOSE", setting)
    pl.PrimitiveDesc(listed, copy_op())
    captured = capsys.readouterr()
    assert {line[:18] for line in captured.err.splitlines()} <= {"primlib:dispatch: "}
    assert len(re.findall("chosen|declined|eligible", captured.err)) == answers
    assert not captured.out


def test_a_bad_verbose_setting_is_named(listed, monkeypatch):
    monkeypatch.setenv("PRIMLIB_VERBOSE", "loud")
    with pytest.raises(pl.InvalidArgument, match="PRIMLIB_VERBOSE is 'loud'; it must be one of profile, dispatch"):
        pl.dispatch(listed, copy_op())
