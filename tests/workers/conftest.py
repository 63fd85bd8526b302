import pytest

import clspool
from clspool.workers.quirks.drivers import is_pocl


@pytest.fixture
def pocl():
    if not is_pocl(clspool.devices()[-1].opencl):
        pytest.skip("the CPU's driver is not PoCL")
