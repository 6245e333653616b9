"""Running Python in a process of its own, for what is decided once per process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

PRELUDE = """
import os, sys
import numpy as np
import primlib as pl

def doubled(engine):
    from tests.cl.handwritten import copy_op, execute, plan
    pd = pl.PrimitiveDesc(engine, copy_op())
    pd.chosen_plan = plan("dst[i] = 2 * src[i];")
    return execute(pl.Primitive(pd))[:3].tolist()
"""
DOUBLED = "[0.0, 2.0, 4.0]"
OWN = ("PRIMLIB_", "POCL_AFFINITY")


def start(code, **settings):
    """A setting of None removes the variable."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(OWN)}
    inherited["PRIMLIB_TUNING_FILE"] = os.devnull
    inherited["PRIMLIB_PLAN_CACHE"] = "0"
    env = {name: str(value) for name, value in (inherited | settings).items() if value is not None}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], env=env, stdout=pipe, stderr=pipe, text=True)


def finish(process):
    """What it printed. It must exit cleanly, with nothing on standard error."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), errors
    return output.strip()


def python(code, **settings):
    return finish(start(code, **settings))
