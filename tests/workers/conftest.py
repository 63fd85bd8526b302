import pytest

import clspool


@pytest.fixture
def pocl():
    if "Portable Computing Language" not in clspool.devices()[-1].driver:
        pytest.skip("the CPU's driver is not PoCL")
