import pytest

import clspool
from tests.engine.helpers import DEVICE


@pytest.fixture
async def engine():
    async with clspool.open_engine(DEVICE) as engine:
        yield engine
