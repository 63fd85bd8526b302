import pytest

import clspool


@pytest.fixture
def pocl():
    if "pocl" not in clspool.devices()[-1].opencl.version.lower():
        pytest.skip("the CPU's driver is not PoCL")
