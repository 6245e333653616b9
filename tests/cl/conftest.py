import pytest


@pytest.fixture
def pocl(cpu_family):
    """For what is true of PoCL alone. Without OpenCL this fails, like every other test."""
    if "Portable Computing Language" not in cpu_family.backend.device.driver:
        pytest.skip("the CPU device's driver is not PoCL")
    return cpu_family
