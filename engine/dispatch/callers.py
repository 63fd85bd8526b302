"""Tasks that each wait for one job. Those that arrive together are submitted together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import trio
from trio.lowlevel import enable_ki_protection

from clspool.engine.dispatch.admission import ValidJob
from clspool.engine.dispatch.submissions import AlikeJobs, Started, Submission
from clspool.engine.jobs import Options
from clspool.engine.results import Result
from clspool.schedules.records import Request


@dataclass(eq=False, slots=True)
class Caller:
    """One job, and who waits for it. `seconds` is the time that it took on a worker, if it has a time limit."""

    job: ValidJob
    options: Options
    deadline: float
    flow: object = None
    started: Started | None = None
    result: Result | None = None
    seconds: float = 0.0
    task: trio.lowlevel.Task | None = None
    request: Request | None = None
    index: int = 0  # in that request
    has_left: bool = False


class Callers:
    """The calls of `run` that have not been submitted yet, and the waiting for those that have."""

    def __init__(
        self,
        submit: Callable[..., None],
        run_inline: Callable[[ValidJob, Options], Result | Started | None],
        cancel: Callable[[Request, int], None],
    ) -> None:
        self._run_inline = run_inline
        self._submit = submit
        self._cancel = cancel
        self.arriving: list[Caller] = []

    @enable_ki_protection
    async def run(self, caller: Caller) -> Result:
        """Submit the job and wait for it. Cancelling this cancels the job."""
        if caller.started:
            self._start_alone(caller)
            return await self._wait(caller)
        self.arriving.append(caller)
        if len(self.arriving) == 1:
            # The other tasks that are ready run meanwhile. If none of them brings a job, this one may run inline.
            await trio.lowlevel.cancel_shielded_checkpoint()
            arrived, self.arriving = self.arriving, []
            if len(arrived) == 1:
                self._start_alone(caller)
            else:
                self._start_together(arrived)
        return caller.result or await self._wait(caller)

    def _start_alone(self, caller: Caller) -> None:
        attempt = caller.started or self._run_inline(caller.job, caller.options)
        if isinstance(attempt, Result):
            caller.result = attempt
        else:
            self._submit(_submission(AlikeJobs(caller.job), [caller]), started=attempt)

    @enable_ki_protection
    async def _wait(self, caller: Caller) -> Result:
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
        """Make a dry run of the job on each of these workers. Another stands in for one that refuses."""
        callers = []
        for worker in workers:
            callers.append(Caller(job, Options(), math.inf))
            submission = _submission(AlikeJobs(job), callers[-1:])
            submission.is_one_shape = submission.is_dry = True
            self._submit(submission, worker=worker)
        try:
            return [await self._wait(caller) for caller in callers]
        finally:
            for caller in callers:
                self._withdraw(caller)

    def _start_together(self, callers: list[Caller]) -> None:
        """A request costs the scheduler more than a small job costs a device. Jobs with a timeout each need one."""
        runs: list[tuple[AlikeJobs, list[Caller]]] = []
        latest: dict[object, tuple[AlikeJobs, list[Caller]]] = {}
        for caller in callers:
            if caller.has_left:
                continue
            options = caller.options
            key = caller if options.timeout is not None else (caller.job.type.group.key, options.priority, caller.flow)
            run = latest.get(key)
            if run and run[0].add(caller.job):
                run[1].append(caller)
            else:
                runs.append((AlikeJobs(caller.job), [caller]))
                latest[key] = runs[-1]
        for jobs, together in runs:
            self._submit(_submission(jobs, together))

    def _withdraw(self, caller: Caller) -> None:
        if request := caller.request:
            caller.request = None
            self._cancel(request, caller.index)


def _submission(jobs: AlikeJobs, callers: list[Caller]) -> Submission:
    first = callers[0]
    submission = jobs.submission(callers, first.options, first.deadline, _receive, first.flow)
    submission.on_request = _note_request
    return submission


def _note_request(request: Request) -> None:
    for index, caller in enumerate(request.payload.ids):
        caller.request, caller.index = request, index


def _receive(submission: Submission, start: int, results: list[Result]) -> None:
    for result in results:
        caller, result.id = result.id, None
        caller.result, caller.seconds, caller.request = result, submission.seconds, None
        if caller.task:
            trio.lowlevel.reschedule(caller.task)
            caller.task = None
