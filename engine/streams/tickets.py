"""A pair of channels as a server needs them: each job can be cancelled by itself, and a lone one runs inline."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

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
    check: Callable[[ValidJob], None]


class TicketChannel:
    """Each job that is sent or rejected gets one result, also if it is cancelled."""

    def __init__(self, channel: JobChannel) -> None:
        self._channel = channel
        self._stream = cast(Stream, channel._stream)

    def send(self, job: TicketedJob, *, inline: bool) -> Result | None:
        """Never waits: a job that must be traced, or wait for credit, gets a task, and its timeout covers that.

        If it ends `inline`, its result is returned, and does not pass through the channel.
        """
        stream, deadline = self._stream, job.options.deadline()
        try:
            valid = stream.dispatcher.admission.admit(job.op, job.inputs, may_trace=False)
            job.check(valid)
        except UntracedError:
            valid = None
        except Exception as error:
            self.reject(job.ticket, error)
            return None
        if not valid or stream.senders or not stream.credit.has_room:
            stream.nursery.start_soon(self._send_later, job, deadline)
            return None
        attempt = stream.dispatcher.run_inline(valid, job.options) if inline else None
        if isinstance(attempt, Result):
            attempt.id = job.ticket.id
            stream.dispatcher.count(attempt)
            return attempt
        stream.accept_ticket(job.ticket, valid, job.options, deadline, attempt)
        return None

    def reject(self, ticket: Ticket, error: Exception) -> None:
        self._stream.reject(ticket.id, InvalidJob.because(error, ()), is_counted=not ticket.is_cancelled)

    def cancel(self, ticket: Ticket) -> None:
        self._stream.cancel(ticket)

    async def _send_later(self, job: TicketedJob, deadline: float) -> None:
        ticket = job.ticket
        try:
            with ticket.new_scope(deadline):
                valid = await self._stream.dispatcher.admit(job.op, job.inputs)
                job.check(valid)
                await self._channel._wait_for_room()
                if not ticket.is_cancelled:
                    self._stream.accept_ticket(ticket, valid, job.options, deadline)
                    return
            raise Error(CANCELLED) if ticket.is_cancelled else job.options.timeout_error(job.op.label)
        except Exception as error:
            self.reject(ticket, error)
        finally:
            self._channel._wake_next()
