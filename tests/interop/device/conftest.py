import pytest

from primlib.interop.torch import register


@pytest.fixture
def device():
    """The device on the NumPy engine. Its index depends on what the process has registered before."""
    return register("cpu")


@pytest.fixture(autouse=True)
def nothing_goes_through_the_host(monkeypatch):
    """A test that expects a fallback clears the count."""
    from primlib.interop.torch.device import host

    monkeypatch.setattr(host, "CALLS", type(host.CALLS)())
    yield
    assert not host.CALLS
