import pytest

import clspool
from clspool.engine.dispatcher import Dispatcher
from tests.engine.helpers import DEVICE


@pytest.fixture
async def engine():
    async with clspool.open_engine(DEVICE) as engine:
        yield engine


@pytest.fixture
def clock_starts(monkeypatch):
    """For each submission with a timeout: its first element, and the first worker's restarts and health just then."""
    starts, submit = [], Dispatcher.submit

    def watched(dispatcher, submission, flow=None):
        if submission.options.timeout is not None:
            worker = dispatcher.statistics().workers[0]
            starts.append((submission.columns[0][0].flat[0], worker.restarts, worker.healthy))
        return submit(dispatcher, submission, flow)

    monkeypatch.setattr(Dispatcher, "submit", watched)
    return starts
