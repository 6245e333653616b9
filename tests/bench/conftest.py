import shlex

import pytest

from primlib.cl import registry
from primlib.cli import main


@pytest.fixture
def primlib(capsys, monkeypatch):
    """Runs a command line, and gives its status, output and errors. Plug-ins last until the test ends."""
    monkeypatch.setattr(registry, "PLUGGED", {})
    registry.warn_of_unknown.cache_clear()
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())
