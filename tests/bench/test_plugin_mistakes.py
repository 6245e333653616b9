"""A mistake in a plug-in names the author's file and line, and fails one case of a run."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
CODE = re.search("(?s)```python\n(.*?)```", PAGE)[1]
CASES = "--engine=opencl-cpu --eltwise --alg=square 2x5x3 --alg=abs 2x5x3"


def spoil(folder, right, wrong):
    """The option that loads the manual's plug-in with one mistake, and the place of that mistake."""
    assert CODE.count(right) == 1
    path = folder / "square.py"
    path.write_text(CODE.replace(right, wrong))
    line = CODE.partition(right)[0].count("\n") + 1
    return f"--plugin={path}", f"{path}:{line}: "


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("io.load(src,", "io.lode(src,", "AttributeError: 'Emitter' object has no attribute 'lode'"),
        ("io.load(src,", "io.load(source,", "NameError: 'source' is not defined"),
        ('plan["epilogue"]', 'plan["epilog"]', "KeyError: 'epilog'"),
        ("coordinates))};", "coordinates))}", "expected ';'"),
        ("const real x", "const reel x", "unknown type name 'reel'"),
        ('"x * x"', '"x * why"', "use of undeclared identifier 'why'"),
        ('Tensor("src", descs["src"])', 'Tensor("src", descs["source"])', "the planner of my:square raised KeyError"),
    ],
)
def test_a_mistake_fails_its_case_alone(primlib, tmp_path, right, wrong, message):
    plugin, place = spoil(tmp_path, right, wrong)
    status, out, err = primlib(f"bench {plugin} {CASES}")
    assert place + message in out and wrong in out
    assert status == 1 and "tests:2 passed:1" in out and "Traceback" not in err


def test_dispatch_goes_on_after_a_planner_raises(primlib, tmp_path):
    plugin, place = spoil(tmp_path, "resolve_layouts(op, attr)", "resolve_layouts(op)")
    status, out, _ = primlib(f"dispatch {plugin} {CASES}")
    assert status == 1 and place in out and "cl:eltwise:vector  chosen" in out


def test_a_planner_that_yields_no_plan_is_named(primlib, tmp_path):
    plugin, _ = spoil(tmp_path, "yield plugin.Plan(descs, (launch,))", "yield launch")
    assert re.search(
        r"square.py:\d+: .* what it yields has type Launch; it must be Plan", primlib(f"bench {plugin} {CASES}")[1]
    )


def test_bad_syntax_in_a_template_is_named_as_it_loads(primlib, tmp_path):
    plugin, place = spoil(tmp_path, "io.load(src,", "io.load(src,,")
    status, _, err = primlib(f"bench {plugin} {CASES}")
    assert status == 2 and place + "(SyntaxError)" in err
