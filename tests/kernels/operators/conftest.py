import pytest

import clspool
from tests.engine.helpers import DEVICE


@pytest.fixture(scope="module", params=[False, True], ids=["in process", "isolated"])
def engine(request):
    with clspool.open_blocking(DEVICE, isolate=request.param) as engine:
        yield engine


@pytest.fixture(scope="module")
def one_engine():
    with clspool.open_blocking(DEVICE) as engine:
        yield engine
