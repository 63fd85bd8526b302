import threading

import pytest

import clspool
from tests.engine.helpers import DEVICE


@pytest.fixture
async def engine():
    async with clspool.open_engine(DEVICE) as engine:
        yield engine


@pytest.fixture
def gate(monkeypatch):
    """Holds each batch of a kernel named `spin` at the driver's door, in process, while the gate is closed."""
    from clspool.workers.opencl.executor import Executor

    state, execute = Gate(), Executor.execute

    def held(executor, batch):
        if state.is_closed and any(each.kernel == "spin" for each in batch.parts[0].compiled.plan.launches):
            state.reached.set()
            state.opened.wait(60)
        return execute(executor, batch)

    monkeypatch.setattr(Executor, "execute", held)
    monkeypatch.setattr(Executor, "start_inline", lambda *arguments: None)
    yield state
    state.opened.set()


class Gate:
    def __init__(self):
        self.is_closed, self.reached, self.opened = False, threading.Event(), threading.Event()

    def close(self):
        self.is_closed = True

    def open(self):
        self.opened.set()
