import re

import pytest

from tests.cl.test_oclgrind import simulate

PROBLEMS = [
    "--conv --alg=wino --dir=FWD_B,BWD_WB --stag=abx --dtag=abx mb1ic3ih2iw9oc2kh3kw3ph1pw1",
    "--conv --alg=wino --dir=BWD_D --stag=axb --dtag=axb mb2ic2ih2oc9kh3ph1",
]


@pytest.mark.parametrize(("family", "count"), [("cpu", 3), ("gpu", 2)])
def test_it_is_clean(family, count):
    done = simulate(family, *PROBLEMS)
    assert re.sub(r"\d+ warnings? generated.\n", "", done.stderr)[:3000] == ""
    assert done.stdout.count(f"_{family}") == count
