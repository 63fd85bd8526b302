"""A pair of channels as a server needs them: each job can be cancelled by itself, and a lone one runs inline."""

import bisect
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import trio

from clspool.engine.dispatch.admission import InvalidJob, UntracedError, ValidJob
from clspool.engine.dispatch.submissions import Ticket
from clspool.engine.jobs import InputLike, Options
from clspool.engine.results import Result
from clspool.engine.streams.channel import JobChannel
from clspool.engine.streams.stream import CANCELLED, Stream
from clspool.errors import Error
from clspool.kernels.authoring.operator import Operator


class TicketedJob(NamedTuple):
    """`check` may refuse the job once it is known to be valid."""

    ticket: Ticket
    op: Operator
    inputs: Sequence[InputLike]
    options: Options
    deadline: float
    check: Callable[[ValidJob], None]


@dataclass(eq=False, slots=True)
class _Turn:
    """A valid job that waits for credit. Higher priorities get it first."""

    job: TicketedJob
    valid: ValidJob
    taken: trio.Event


class TicketChannel:
    """Each job that is sent or rejected gets one result, also if it is cancelled."""

    def __init__(self, channel: JobChannel) -> None:
        self._stream = cast(Stream, channel._stream)
        self._turns: list[_Turn] = []  # the next is the last
        self._is_admitting = False

    def send(self, job: TicketedJob, *, inline: bool) -> Result | None:
        """Never waits: a job that must be traced, or wait for credit, gets a task, and its timeout covers that.

        If it ends `inline`, its result is returned, and does not pass through the channel.
        """
        stream = self._stream
        try:
            valid = stream.dispatcher.admission.admit(job.op, job.inputs, may_trace=False)
            job.check(valid)
        except UntracedError:
            valid = None
        except Exception as error:
            self.reject(job.ticket, error)
            return None
        if not valid or self._turns or not stream.credit.has_room:
            # Its place in line is taken now, since new tasks run in any order.
            stream.nursery.start_soon(self._send_later, job, self._line_up(job, valid) if valid else None)
            return None
        attempt = stream.dispatcher.run_inline(valid, job.options) if inline else None
        if isinstance(attempt, Result):
            attempt.id = job.ticket.id
            stream.dispatcher.count(attempt)
            return attempt
        stream.accept_ticket(job.ticket, valid, job.options, job.deadline, attempt)
        return None

    def reject(self, ticket: Ticket, error: Exception) -> None:
        self._stream.reject(ticket.id, InvalidJob.because(error, ()), is_counted=not ticket.is_cancelled)

    def cancel(self, ticket: Ticket) -> None:
        self._stream.cancel(ticket)

    def _line_up(self, job: TicketedJob, valid: ValidJob) -> _Turn:
        turn = _Turn(job, valid, trio.Event())
        bisect.insort_left(self._turns, turn, key=lambda each: each.job.options.priority)
        if not self._is_admitting:
            self._is_admitting = True
            self._stream.nursery.start_soon(self._admit_in_turn)
        return turn

    async def _send_later(self, job: TicketedJob, turn: _Turn | None) -> None:
        """A job without a `turn` must first be traced."""
        ticket = job.ticket
        if turn and turn.taken.is_set():  # the ticket's scope may by now be that of the task that cuts the job
            return
        try:
            with ticket.new_scope(job.deadline):
                if not turn:
                    valid = await self._stream.dispatcher.admit(job.op, job.inputs)
                    job.check(valid)
                    turn = self._line_up(job, valid)
                await turn.taken.wait()
            if not (turn and turn.taken.is_set()):
                raise Error(CANCELLED) if ticket.is_cancelled else job.options.timeout_error(job.op.label)
        except Exception as error:
            with contextlib.suppress(ValueError):
                self._turns.remove(cast(_Turn, turn))
            self.reject(ticket, error)

    async def _admit_in_turn(self) -> None:
        stream = self._stream
        while self._turns and stream.reading:
            if not stream.credit.has_room:
                await stream.senders.park()
            elif not (turn := self._turns.pop()).job.ticket.is_cancelled:
                turn.taken.set()
                stream.accept_ticket(turn.job.ticket, turn.valid, turn.job.options, turn.job.deadline)
        self._is_admitting = False
