"""What the socket server and HTTP share: the engine, its operators by name, the token and the limits."""

import hashlib
import hmac
import reprlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import trio

from clspool.engine.dispatch.admission import JobType, ValidJob
from clspool.engine.dispatch.submissions import Ticket
from clspool.engine.engine import Engine
from clspool.engine.jobs import Options
from clspool.engine.results import Result
from clspool.engine.server.protocol import JobMessage, Limits, too_large
from clspool.engine.streams.tickets import TicketChannel, TicketedJob
from clspool.errors import InvalidJobError, ServerError
from clspool.kernels.authoring.operator import Operator

SHUTTING_DOWN = "the server is shutting down"
_QUIET_SECONDS = 0.001


@dataclass(eq=False, slots=True)
class ServedJob(Ticket):
    """A client's job, from its arrival until its answer."""

    name: str = ""
    nbytes: int = 0
    arrived: float = field(default_factory=time.perf_counter)


@dataclass
class Service:
    """`timeout` is the longest that any job gets. Each of `observers` hears of every job's name, seconds and error."""

    engine: Engine
    operators: Mapping[str, Operator]
    limits: Limits = field(default_factory=Limits)
    token: str | None = field(default=None, repr=False)
    timeout: float | None = None
    version: str = ""
    closing: trio.Event = field(default_factory=trio.Event)
    observers: list[Callable[[str, float, Exception | None], None]] = field(default_factory=list)
    latest: dict[str, JobType] = field(default_factory=dict)  # each operator's last valid job
    connections: int = 0
    jobs_in_hand: int = 0
    _last_sender: int = 0
    _last_arrival: float = 0.0

    def admits(self, token: str | None) -> bool:
        """Digests are compared, so that not even the token's length shows in the time."""
        return self.token is None or hmac.compare_digest(_digest(token or ""), _digest(self.token))

    def operator(self, name: str) -> Operator:
        if name not in self.operators:
            raise InvalidJobError(
                f"the server has no operator {reprlib.repr(name)}; it has {', '.join(self.operators)}"
            )
        return self.operators[name]

    def receive(self, job_id: Any, name: str, nbytes: int) -> ServedJob:
        """`release` must follow."""
        self.jobs_in_hand += 1
        return ServedJob(job_id, name=name, nbytes=nbytes)

    def release(self, job: ServedJob, result: Result | None) -> None:
        self.jobs_in_hand -= 1
        job.request = None  # which refers to the job, and to its inputs
        if result and job.name in self.operators and not job.is_cancelled:
            for observer in self.observers:
                observer(job.name, time.perf_counter() - job.arrived, result.error)

    def send(self, jobs: TicketChannel, job: ServedJob, message: JobMessage, *, is_last: bool = True) -> Result | None:
        """As `TicketChannel.send`, within the limits. `is_last` if no other is known to follow."""

        def check(valid: ValidJob) -> None:
            # A few bytes of input can ask for any amount of output.
            if (size := sum([info.nbytes for info in valid.type.outputs])) > self.limits.frame_bytes:
                raise InvalidJobError(f"{job.name}: {too_large('the result', size, self.limits)}")
            self.latest[job.name] = valid.type

        try:
            if self.closing.is_set():
                raise ServerError(SHUTTING_DOWN)
            operator, options = self.operator(job.name), self._limited(message.options)
        except (InvalidJobError, ServerError) as error:
            jobs.reject(job, error)
            return None
        # Inline jobs run one after another, so those of busy clients would never gather.
        is_quiet = id(jobs) == self._last_sender or job.arrived - self._last_arrival > _QUIET_SECONDS
        self._last_sender, self._last_arrival = id(jobs), job.arrived
        inline = is_last and is_quiet and self.jobs_in_hand == 1
        deadline = message.options.deadline()  # the client's own, which holds beside the server's limit
        return jobs.send(TicketedJob(job, operator, message.inputs, options, deadline, check), inline=inline)

    def _limited(self, options: Options) -> Options:
        options.check()
        if self.timeout is None or (options.timeout is not None and options.timeout <= self.timeout):
            return options
        return Options(options.priority, self.timeout, from_start=True)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
