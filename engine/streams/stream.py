"""A stream of jobs to the dispatcher: the core of `map` and of channels."""

from collections.abc import Sequence
from typing import Any

import trio

from clspool.engine.dispatch.admission import InvalidJob, ValidJob
from clspool.engine.dispatch.cutting import goes_in_pieces, run_in_pieces
from clspool.engine.dispatch.dispatcher import Dispatcher
from clspool.engine.dispatch.submissions import AlikeJobs, Started, Submission, Ticket
from clspool.engine.jobs import Options
from clspool.engine.results import Result
from clspool.engine.streams.constant_credit import ConstantCredit
from clspool.engine.streams.result_queue import ResultQueue
from clspool.errors import Error
from clspool.schedules.credit import Credit
from clspool.workers.backend import TooLargeError

CANCELLED = "the job was cancelled"


class Stream(ResultQueue):
    def __init__(
        self, dispatcher: Dispatcher, nursery: trio.Nursery, credit: Credit, *, ordered: bool, packed: bool
    ) -> None:
        super().__init__(nursery, credit, ordered=ordered, packed=packed)
        self.dispatcher = dispatcher
        self._constants = ConstantCredit(credit)

    def check_open(self) -> None:
        self.dispatcher.check_open()

    def accept(self, jobs: AlikeJobs, ids: Sequence[Any], options: Options) -> None:
        self._submit(self._take_credit(jobs, ids, options, options.deadline()))

    def accept_ticket(
        self, ticket: Ticket, job: ValidJob, options: Options, deadline: float, started: Started | None = None
    ) -> None:
        """One job that `cancel` can end by itself."""
        submission = self._take_credit(AlikeJobs(job), [ticket.id], options, deadline)
        submission.ticket, submission.on_request = ticket, ticket.note_request
        if started:
            self.dispatcher.submit(submission, started=started)
        else:
            self._submit(submission)

    def cancel(self, ticket: Ticket) -> None:
        """Unless the job has ended, its result is an error that says so."""
        ticket.is_cancelled = True
        if ticket.scope:
            ticket.scope.cancel()
        if request := ticket.request:
            ticket.request = None
            self.dispatcher.cancel_job(request, 0)
            self._conclude(request.payload, [Result(ticket.id, error=Error(CANCELLED))], is_counted=False)

    def reject(self, job_id: Any, job: InvalidJob, *, is_counted: bool = True) -> None:
        if is_counted:
            self.dispatcher.count(Result(job_id, error=job.error))
        super().reject(job_id, job)

    def _cancel_jobs(self) -> None:
        self.dispatcher.cancel_flow(self)

    def _take_credit(self, jobs: AlikeJobs, ids: Sequence[Any], options: Options, deadline: float) -> Submission:
        submission = jobs.submission(ids, options, deadline, self._receive, self)
        self.accepted += len(ids)
        self.credit.take(len(ids), submission.job_bytes)
        self._constants.take(jobs.first.type.constants, len(ids))
        return submission

    def _submit(self, submission: Submission) -> None:
        if goes_in_pieces(submission.first):
            for index in range(len(submission.ids)):
                self.nursery.start_soon(self._cut, submission, index, None)
        else:
            self.dispatcher.submit(submission)

    def _receive(self, submission: Submission, start: int, results: list[Result]) -> None:
        if submission.ticket:
            submission.ticket.request = None
        if isinstance(error := results[0].error, TooLargeError):
            for index in range(start, start + len(results)):
                self.nursery.start_soon(self._cut, submission, index, error)
        else:
            self._conclude(submission, results)

    async def _cut(self, submission: Submission, index: int, refusal: TooLargeError | None) -> None:
        job, options, deadline = submission.job(index), submission.options, submission.deadline
        result = Result(None, error=Error(CANCELLED))
        with submission.ticket.new_scope() if submission.ticket else trio.CancelScope() as scope:
            result = await run_in_pieces(self.dispatcher, job, options, deadline, refusal, flow=self)
        result.id = submission.ids[index]
        self._conclude(submission, [result], is_counted=not scope.cancelled_caught)

    def _conclude(self, submission: Submission, results: list[Result], *, is_counted: bool = True) -> None:
        if is_counted:
            self.dispatcher.count(results[0], len(results))
        if constants := submission.first.type.constants:
            self._constants.give_back(constants, len(results))
            self.wake_producers()
        self.put(results, submission.job_bytes)
