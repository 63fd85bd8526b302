"""Tasks that each wait for one job. Those that arrive together are submitted together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import trio
from trio.lowlevel import enable_ki_protection

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.dispatch.submissions import JobRun, Submission
from clspool.engine.jobs import Options
from clspool.engine.results import Result
from clspool.schedules.records import Request

_SHORTEST_INLINE_TIMEOUT = 0.01  # an inline job is not timed until it has been handed over


@dataclass(eq=False, slots=True)
class Caller:
    """One job, and who waits for it. `seconds` is the time that it took on a worker, if it has a time limit."""

    job: ValidJob
    options: Options
    deadline: float
    flow: object = None
    result: Result | None = None
    seconds: float = 0.0
    task: trio.lowlevel.Task | None = None
    request: Request | None = None
    has_left: bool = False


class Callers:
    """It is given those three methods of the dispatcher."""

    def __init__(
        self,
        submit: Callable[..., None],
        run_inline: Callable[[ValidJob, Callable[[], Submission]], Result | None],
        cancel: Callable[[Iterable[Request]], None],
    ) -> None:
        self._run_inline = run_inline
        self._submit = submit
        self._cancel = cancel
        self.arriving: list[Caller] = []

    @enable_ki_protection
    async def run(self, caller: Caller) -> Result:
        """Submit the job and wait for it. Cancelling this cancels the job."""
        self.arriving.append(caller)
        if len(self.arriving) == 1:
            # The other tasks that are ready run meanwhile. If none of them brings a job, this one may run inline.
            await trio.lowlevel.cancel_shielded_checkpoint()
            arrived, self.arriving = self.arriving, []
            if len(arrived) == 1:
                self.start(caller)
            else:
                self._start_together(arrived)
        return caller.result or await self.wait(caller)

    def start(self, caller: Caller) -> None:
        """Submit a lone job, which may end at once."""
        if caller.options.timeout is not None and caller.options.timeout < _SHORTEST_INLINE_TIMEOUT:
            self._submit(_submission(JobRun(caller.job), [caller]))
        elif result := self._run_inline(caller.job, lambda: _submission(JobRun(caller.job), [caller])):
            caller.result = result

    @enable_ki_protection
    async def wait(self, caller: Caller) -> Result:
        def leave(_: object) -> trio.lowlevel.Abort:
            caller.task, caller.has_left = None, True
            return trio.lowlevel.Abort.SUCCEEDED

        try:
            if caller.result is None:
                caller.task = trio.lowlevel.current_task()
                await trio.lowlevel.wait_task_rescheduled(leave)
        except BaseException:
            self._withdraw(caller)
            raise
        assert caller.result
        return caller.result

    @enable_ki_protection
    async def run_on_each(self, job: ValidJob, workers: Iterable[int]) -> list[Result]:
        """Run the job on each of these workers, outside the statistics. Another runs it for one that refuses."""
        callers = []
        for worker in workers:
            callers.append(Caller(job, Options(), math.inf))
            submission = _submission(JobRun(job), callers[-1:])
            submission.is_one_shape, submission.is_counted = True, False
            self._submit(submission, worker=worker)
        try:
            return [await self.wait(caller) for caller in callers]
        finally:
            for caller in callers:
                caller.has_left = True
                self._withdraw(caller)

    def _start_together(self, callers: list[Caller]) -> None:
        """A request costs the scheduler more than a small job costs a device. Jobs with a timeout each need one."""
        runs: list[tuple[JobRun, list[Caller]]] = []
        latest: dict[object, tuple[JobRun, list[Caller]]] = {}
        for caller in callers:
            if caller.has_left:
                continue
            options = caller.options
            key = caller if options.timeout is not None else (caller.job.type.group.key, options.priority, caller.flow)
            run = latest.get(key)
            if run and run[0].add(caller.job):
                run[1].append(caller)
            else:
                runs.append((JobRun(caller.job), [caller]))
                latest[key] = runs[-1]
        for jobs, together in runs:
            self._submit(_submission(jobs, together))

    def _withdraw(self, caller: Caller) -> None:
        """A request is cancelled whole, so its other jobs are submitted again, each by itself."""
        if request := caller.request:
            others = [each for each in request.payload.ids if each.request is request]
            for each in others:
                each.request = None
            self._cancel([request])
            for each in others:
                if not each.has_left:
                    self._submit(_submission(JobRun(each.job), [each]))


def _submission(jobs: JobRun, callers: list[Caller]) -> Submission:
    first = callers[0]
    submission = jobs.submission(callers, first.options, first.deadline, _receive, first.flow)
    submission.on_request = _note_request
    return submission


def _note_request(request: Request) -> None:
    for caller in request.payload.ids:
        caller.request = request


def _receive(submission: Submission, start: int, results: list[Result]) -> None:
    for result in results:
        caller, result.id = result.id, None
        caller.result, caller.seconds, caller.request = result, submission.seconds, None
        if caller.task:
            trio.lowlevel.reschedule(caller.task)
            caller.task = None
