"""Submits the items of a `map` that has a timeout, so that none runs out of time because of the others."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import trio

from clspool.engine.dispatcher import Dispatcher, Submission
from clspool.engine.results import Result
from clspool.kernels.errors import JobTimeoutError


class _Run(NamedTuple):
    """The jobs `start` to `stop` of a submission. Those that must run `alone` have run out of time once."""

    submission: Submission
    start: int
    stop: int
    alone: bool = False


class Pacer:
    """A job's time runs from its submission, and in a `map` that moment is ours to choose.

    So only as many jobs are submitted as end well within the timeout. If some still run out, an endless
    one may be among them: each is tried once more with no other beside it, and fails only then.
    """

    def __init__(
        self, dispatcher: Dispatcher, nursery: trio.Nursery, launch: Callable[[Submission], None], timeout: float
    ) -> None:
        self._dispatcher = dispatcher
        self._launch = launch
        self._timeout = timeout
        self._backlog: deque[_Run] = deque()
        self._window = 1
        self._in_flight = 0
        self._running_alone = False
        self._changed = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope()
        nursery.start_soon(self._pump)

    def submit(self, submission: Submission) -> None:
        self._backlog.append(_Run(submission, 0, len(submission.ids)))
        self._changed.unpark()

    def takes_back(self, part: Submission, start: int, results: list[Result]) -> bool:
        """Hears how the jobs of a launched `part` ended, from its job `start` on. True if they will run again."""
        self._in_flight -= len(results)
        self._changed.unpark()
        if isinstance(results[0].error, JobTimeoutError):
            self._window = 1
            if not self._running_alone:
                self._backlog.appendleft(_Run(part, start, start + len(results), alone=True))
                return True
        elif part.deadline - trio.current_time() < 0.75 * self._timeout:
            self._window = max(self._window - len(results), 1)
        elif self._backlog:
            self._window += len(results)
        return False

    def cancel(self) -> None:
        self._scope.cancel()
        self._backlog.clear()

    async def _pump(self) -> None:
        with self._scope:
            while True:
                while not self._room():
                    await self._changed.park()
                await self._dispatcher.recovered()
                if room := self._room():
                    self._start(self._backlog.popleft(), room)

    def _room(self) -> int:
        if not self._backlog:
            return 0
        if self._backlog[0].alone or self._running_alone:
            return int(not self._in_flight)
        return max(self._window - self._in_flight, 0)

    def _start(self, run: _Run, room: int) -> None:
        whole, start, stop = run.submission, run.start, min(run.stop, run.start + room)
        if stop < run.stop:
            self._backlog.appendleft(run._replace(start=stop))
        self._running_alone = run.alone or (self._window == 1 and not self._in_flight)
        self._in_flight += stop - start
        part = replace(
            whole,
            columns=[column[start:stop] for column in whole.columns],
            ids=whole.ids[start:stop],
            deadline=whole.options.deadline(),
            position=whole.position + start,
        )
        self._launch(part)
