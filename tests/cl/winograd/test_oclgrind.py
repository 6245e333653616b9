import re

import pytest

from tests.cl.test_oclgrind import simulate

PROBLEMS = [
    "--conv --alg=wino --dir=FWD_I,BWD_D --stag=abx --dtag=abx mb1ic3ih5iw9oc9kh3kw3ph1pw1",
    "--conv --alg=wino --dir=FWD_B --stag=axb --dtag=axb mb2ic9ih3oc2kh3ph2",
]


@pytest.mark.parametrize("family", ["cpu", "gpu"])
def test_it_is_clean(family):
    done = simulate(family, *PROBLEMS)
    assert re.sub(r"\d+ warnings? generated.\n", "", done.stderr)[:3000] == ""
    assert f"ConvForward cl:conv:winograd_{family}" in done.stdout
