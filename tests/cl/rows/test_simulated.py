import re

import pytest

from tests.cl.test_oclgrind import simulate

PROBLEMS = [
    "--reduction --attr-post-ops=sum 3x37:3x1 37x5:1x5 --alg=max 2x1500:1x1",
    "--softmax --dir=FWD_D,BWD_D 3x21 --dir=FWD_D 2x5x18",
    "--bnorm --flags=CHA --dir=FWD_D,BWD_DW mb17ic3iw2",
    "--lnorm --flags=CH --dir=FWD_D,BWD_DW 5x19",
    "--gnorm --flags=CH --dir=FWD_D,BWD_DW --tag=axb g2mb2ic6iw3 --dir=FWD_D g8mb1ic16iw16",
]


@pytest.mark.parametrize("family, suffix", [("gpu", "teams_gpu"), ("cpu", "strips_cpu"), ("generic", "ref")])
def test_clean(family, suffix):
    done = simulate(family, *PROBLEMS)
    assert re.sub(r"\d+ warnings? generated.\n", "", done.stderr)[:3000] == ""
    assert len({line for line in done.stdout.splitlines() if line.endswith(suffix)}) == 9
