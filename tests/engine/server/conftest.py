import pytest

import clspool
from tests.engine.server.support import served


@pytest.fixture(scope="module")
def server():
    with served() as server:
        yield server


@pytest.fixture
def client(server):
    with clspool.connect(server.address) as client:
        yield client
