"""Every state transition of a job. Events and the time go in, and commands come out."""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from itertools import islice

from clspool.schedules import blame
from clspool.schedules.commands import Command, Deliver, Expire, Fail, Restart, Retire, Return, Start, Withdraw
from clspool.schedules.costs import Costs
from clspool.schedules.fleet import SAMPLE_SIZE, Fleet, Status, WorkerState
from clspool.schedules.placement import Placement
from clspool.schedules.records import Batch, Crash, Group, Request, Span, Timing, WorkerSpec
from clspool.schedules.timers import Timers
from clspool.schedules.waiting import Line, WaitingJobs

# Seconds that a killable worker may go on with a job that has expired, was cancelled, or has ended
# elsewhere. They double with each kill in a row, up to 64 times, to let a slow compile through.
EXPIRED_GRACE, CANCELLED_GRACE, LONG_GRACE = 0.1, 1.0, 10.0
# The fastest worker runs a probe's job too, after at most this long.
PROBE_RACE_SECONDS = 0.02
MIN_STALL_SECONDS = 0.01


class Scheduler:
    """Call one method for each event, carry out what it returns, and call `tick` at `wake_at`."""

    def __init__(self, workers: Sequence[WorkerSpec]) -> None:
        self.fleet = Fleet(workers)
        self._costs = Costs()
        self._waiting = WaitingJobs()
        self._to_run_alone: OrderedDict[Span, None] = OrderedDict()
        self._raceable: dict[Batch, None] = {}  # batches on slow or unmeasured workers, which may be raced
        self._requests: dict[Group, dict[Request, None]] = {}
        # The models that cannot run a group, and why. Forgotten with the group's last job.
        self._refusals: dict[Group, dict[Hashable, Exception]] = {}
        self._deadlines: Timers[Request] = Timers()
        self._time_limits: Timers[Span] = Timers()
        self._kills: Timers[Batch] = Timers()
        # Each flow's requests that have a time limit, and when to see whether they can start at all.
        self._limited: dict[Hashable, dict[Request, None]] = {}
        self._stalls: Timers[Hashable] = Timers()
        self._review_at = math.inf
        self._no_workers: Exception | None = None
        self._commands: list[Command] = []

    @property
    def wake_at(self) -> float:
        if not (self._deadlines or self._limited or self._kills):
            return self._review_at
        return min(
            self._deadlines.next_due,
            self._time_limits.next_due,
            self._kills.next_due,
            self._stalls.next_due,
            self._review_at,
        )

    @property
    def has_jobs(self) -> bool:
        return bool(self._requests)

    def count_jobs(self) -> tuple[int, int]:
        """How many are waiting, and how many are on workers. Any thread may ask, so each collection is copied whole."""
        requests = [request for of_group in list(self._requests.values()) for request in list(of_group)]
        jobs = [(len(span), bool(span.batches)) for request in requests for span in list(request.spans)]
        running = sum(count for count, is_running in jobs if is_running)
        return sum(count for count, _ in jobs) - running, running

    def requests(self) -> list[Request]:
        """Those with jobs that have not ended."""
        return [request for requests in self._requests.values() for request in requests]

    def idle_worker_for(self, group: Group) -> int | None:
        """The worker that would get a job of `group` at once, if there are no other jobs. Any thread may ask."""
        costs = self._costs.get(group)
        if self._requests or costs is None:
            return None
        fastest = costs.fastest
        if fastest is None or fastest.batches or fastest.status is not Status.READY:
            return None
        return fastest.index if costs.models_measured >= len(self.fleet.models) else None

    def submit(self, request: Request, now: float, *, worker: int | None = None) -> list[Command]:
        """With `worker`, the request starts there at once, unless that is out of service or must be left alone."""
        span = Span(request, 0, request.count)
        if self._no_workers:
            return [Fail(span, self._no_workers, None)]
        if request.deadline <= now or request.time_limit <= 0:
            return [Expire(span)]
        request.spans[span] = None
        self._requests.setdefault(request.group, {})[request] = None
        if request.deadline < math.inf:
            self._deadlines.add(request, request.deadline)
        if request.time_limit < math.inf:
            self._limited.setdefault(request.flow, {})[request] = None
            self._stalls.add(request.flow, now + request.time_limit)
        if worker is not None and self.fleet[worker].takes_any_batch:
            self._start(Batch(worker, request.group, [span], None, now))
            return self._take_commands()
        jobs = self._waiting.add(span).jobs
        # No worker took the jobs ahead of these, and that changes only when the line has grown to twice its size.
        if jobs.bit_length() == (jobs - request.count).bit_length():
            return []
        return self._dispatch(now)

    def cancel(self, requests: Iterable[Request], now: float) -> list[Command]:
        """The requests' jobs end without a command of their own."""
        for request in requests:
            for span in list(request.spans):
                self._end(span, CANCELLED_GRACE, now)
        return self._dispatch(now)

    def cancel_job(self, request: Request, index: int, now: float) -> list[Command]:
        """Cancel one job of a request that has no time limit, or only that job."""
        for span in [span for span in request.spans if span.start <= index < span.stop]:
            self._end(self._single_out(span, index), CANCELLED_GRACE, now)
        return self._dispatch(now)

    def tick(self, now: float) -> list[Command]:
        return self._dispatch(now)

    def batch_done(self, batch: Batch, timing: Timing, now: float) -> list[Command]:
        worker = self.fleet[batch.worker]
        batch.seconds = self._close(batch, timing.ended)
        self._costs[batch.group].record(worker, batch, batch.seconds, timing)
        worker.unexplained_crashes = worker.kills_in_a_row = 0
        position, broken = 0, []
        for span in batch.spans:
            if not span.ended:
                self._end(span, LONG_GRACE, now, finished=True)
                self._commands.append(Deliver(span, batch, position))
                broken += blame.blame_workers(span, worker, self.fleet)
            position += len(span)
        for other in broken:
            self._retire(other, None, now)
        return self._dispatch(now)

    def batch_skipped(self, batch: Batch, now: float) -> list[Command]:
        """The batch was withdrawn in time."""
        self._close(batch, now)
        return self._dispatch(now)

    def batch_refused(self, batch: Batch, error: Exception, now: float) -> list[Command]:
        """The worker is sound but cannot run this group: it does not compile, say, or does not fit."""
        self._close(batch, now)
        self._put_back(self._orphans([batch]))
        if batch.group in self._requests:
            self._refusals.setdefault(batch.group, {})[self.fleet[batch.worker].spec.model] = error
            self._fail_if_refused_by_all(batch.group, batch.worker, now)
        return self._dispatch(now)

    def batch_returned(self, batch: Batch, now: float) -> list[Command]:
        """The worker refused a batch whose group mixes shapes. The cause may lie in one, so the group is dissolved."""
        self._close(batch, now)
        returned = self._orphans([batch])
        self._put_back(returned)
        for span in dict.fromkeys([*returned, *self._waiting.spans_of(batch.group)]):
            self._end(span, LONG_GRACE, now)
            self._commands.append(Return(span))
        return self._dispatch(now)

    def batch_compiling(self, batch: Batch, is_compiling: bool, now: float) -> list[Command]:
        """While its kernels compile, the batch is set aside, and its worker takes batches of other groups."""
        self.fleet.set_compiling(batch, is_compiling, now)
        return self._dispatch(now)

    def worker_lost(self, index: int, error: Exception, now: float, *, killed: bool = False) -> list[Command]:
        """The worker crashed, or was `killed` from outside. None of its batches will end."""
        worker = self.fleet[index]
        was_alone = sum(batch.jobs for batch in worker.batches) == 1
        spans = self._stop(worker, Status.RESTARTING, now)
        crash = Crash(index, sum(map(len, spans)))
        for span in spans:
            if killed:
                span.kills += 1
            else:
                span.crashes += (crash,)
        if was_alone and spans and blame.is_to_blame(spans[0], self.fleet, self._refused(spans[0]), now):
            self._forget(spans[0])
            self._commands.append(Fail(spans[0], error, index))
        else:
            self._put_back(spans)
        self._commands.append(Restart(index))
        return self._dispatch(now)

    def worker_ready(self, index: int, now: float) -> list[Command]:
        self.fleet.set_status(self.fleet[index], Status.READY)
        return self._dispatch(now)

    def worker_unusable(self, index: int, error: Exception, now: float) -> list[Command]:
        """A restart failed. If this was the last worker, all jobs fail with `error` from now on."""
        self._retire(self.fleet[index], error, now)
        return self._dispatch(now)

    def _take_commands(self) -> list[Command]:
        commands, self._commands = self._commands, []
        return commands

    def _dispatch(self, now: float) -> list[Command]:
        # Deadlines come first, so that no job starts after its own.
        for request in self._deadlines.pop_due(now):
            self._expire(request, now)
        for span in self._time_limits.pop_due(now):
            self._overrun(span, now)
        for batch in self._kills.pop_due(now):
            self.fleet[batch.worker].kills_in_a_row += 1
            spans = self._stop(self.fleet[batch.worker], Status.RESTARTING, now)
            for span in spans:
                span.interruptions += 1
            self._put_back(spans)
            self._commands.append(Restart(batch.worker))
        for flow in self._stalls.pop_due(now):
            self._check_stall(flow, now)

        placement = Placement(self.fleet, now)
        while self._to_run_alone and self._start_alone(placement, now):
            pass
        while self._waiting and self.fleet.has_room and self._start_batch(placement, now):
            pass
        for slow in list(islice(self._raceable, SAMPLE_SIZE)):
            self._race(slow, placement, now)
        self._review_at = placement.review_at
        return self._take_commands()

    def _start_batch(self, placement: Placement, now: float) -> bool:
        for line in islice(filter(self._has_takers, self._waiting.lines(now)), SAMPLE_SIZE):
            group = line.group
            refused = self._refusals.get(group, ())
            if assignment := placement.assign(line, self._waiting.jobs_of(group), self._costs[group], refused):
                spans = self._waiting.take(line, assignment.jobs, now, from_back=assignment.from_back)
                batch = self._start(Batch(assignment.worker.index, group, spans, assignment.predicted, now))
                if (assignment.predicted is None or assignment.from_back) and len(self.fleet.workers) > 1:
                    self._raceable[batch] = None
                return True
        return False

    def _has_takers(self, line: Line) -> bool:
        takers = self.fleet.sample(self._refusals.get(line.group, ()))
        return not all(worker.is_compiling(line.group) for worker in takers)

    def _start_alone(self, placement: Placement, now: float) -> bool:
        span = next(iter(self._to_run_alone))
        refused = self._refused(span)
        workers = blame.untried_workers(span, self.fleet, refused, now) or blame.usable_workers(self.fleet, refused)
        worker = min(workers, key=lambda each: (each.status is not Status.READY, each.backlog(now)))
        if worker.status is not Status.READY or worker.batches:
            placement.reserved.add(worker)
            placement.review_at = min(placement.review_at, now + blame.RETRY_ELSEWHERE_SECONDS)
            return False
        if len(span) > 1 and blame.is_suspect(span):
            span = span.split(1)
        else:
            del self._to_run_alone[span]
        self._start(Batch(worker.index, span.request.group, [span], None, now, alone=True))
        return True

    def _race(self, slow: Batch, placement: Placement, now: float) -> None:
        """Run the jobs of a slow or unmeasured worker's batch on the fastest too, if that is idle and could win."""
        group = slow.group
        costs = self._costs[group]
        fastest = costs.fastest
        if (
            fastest is None
            or fastest.index == slow.worker
            or fastest.status is not Status.READY
            or fastest.batches
            or fastest in placement.reserved
            or fastest.spec.model in self._refusals.get(group, ())
            or self._waiting.jobs_of(group)
        ):
            return
        spans = [span for span in slow.spans if not span.ended]
        seconds = costs.seconds(fastest, sum(len(span) * span.request.job_bytes for span in spans))
        if slow.predicted is None:
            race_at = slow.started + min(seconds, PROBE_RACE_SECONDS)
        else:  # now, or else once it is late
            expected_end = slow.started + slow.predicted
            race_at = now if now + seconds < expected_end else expected_end + seconds
        if now < race_at:
            placement.review_at = min(placement.review_at, race_at)
            return
        del self._raceable[slow]
        self._start(Batch(fastest.index, group, spans, seconds, now))

    def _start(self, batch: Batch) -> Batch:
        self.fleet.begin(batch)
        for span in batch.spans:
            span.batches += (batch,)
            if span.request.time_limit < math.inf:
                self._time_limits.add(span, batch.started + span.request.time_limit)
        self._commands.append(Start(batch))
        return batch

    def _close(self, batch: Batch, now: float) -> float:
        """The batch has left its worker. Returns its cost in seconds."""
        self._raceable.pop(batch, None)
        self._kills.discard(batch)
        for span in batch.spans:
            span.batches = tuple(other for other in span.batches if other is not batch)
            if not span.batches:
                self._time_limits.discard(span)
        seconds = self.fleet.end(batch, now)
        for successor in self.fleet[batch.worker].running[:1]:
            self._schedule_kill(successor, now)
        return seconds

    def _stop(self, worker: WorkerState, status: Status, now: float) -> list[Span]:
        """Take the worker out of service. Returns the spans that now run nowhere."""
        batches = list(worker.batches)
        for batch in batches:
            self._close(batch, now)
        self.fleet.set_status(worker, status)
        return self._orphans(batches)

    def _orphans(self, batches: Sequence[Batch]) -> list[Span]:
        return [span for batch in batches for span in batch.spans if not span.ended and not span.batches]

    def _put_back(self, spans: Sequence[Span]) -> None:
        for span in reversed(spans):
            if blame.must_run_alone(span):
                self._to_run_alone[span] = None
                self._to_run_alone.move_to_end(span, last=False)
            else:
                self._waiting.add(span, in_front=True)

    def _retire(self, worker: WorkerState, error: Exception | None, now: float) -> None:
        if worker.status is Status.RETIRED:
            return
        self._put_back(self._stop(worker, Status.RETIRED, now))
        self._costs.forget(worker)
        self._commands.append(Retire(worker.index))
        if error and not self.fleet.models:
            self._no_workers = error
            self._fail([span for request in self.requests() for span in request.spans], error, worker.index, now)
        for group in list(self._refusals):
            self._fail_if_refused_by_all(group, None, now)

    def _refused(self, span: Span) -> Sequence[Hashable]:
        return list(self._refusals.get(span.request.group, ()))

    def _fail_if_refused_by_all(self, group: Group, worker: int | None, now: float) -> None:
        if self._refusals[group].keys() >= self.fleet.models.keys():
            error = next(iter(self._refusals.pop(group).values()))
            alone = [span for span in self._to_run_alone if span.request.group == group]
            self._fail([*self._waiting.spans_of(group), *alone], error, worker, now)

    def _fail(self, spans: Sequence[Span], error: Exception, worker: int | None, now: float) -> None:
        for span in spans:
            self._end(span, LONG_GRACE, now)
            self._commands.append(Fail(span, error, worker))

    def _single_out(self, span: Span, index: int) -> Span:
        """Cut the span down to one job. The jobs before and after it go on as spans of their own."""
        ranges = (span.start, index), (index + 1, span.stop)
        before, after = ([span.copy(start, stop)] if start < stop else [] for start, stop in ranges)
        is_in_line = not span.batches and span not in self._to_run_alone
        if is_in_line:
            self._waiting.remove(span)
        span.start, span.stop = index, index + 1
        if not span.batches:
            self._put_back([*before, span, *after] if is_in_line else [*before, *after])
        for other in (*before, *after):
            other.batches = span.batches
        for batch in span.batches:
            position = batch.spans.index(span)
            batch.spans[position : position + 1] = [*before, span, *after]
            batch.open_spans += len(before) + len(after)
        return span

    def _expire(self, request: Request, now: float) -> None:
        for span in list(request.spans):
            self._end(span, EXPIRED_GRACE, now)
            self._commands.append(Expire(span))

    def _overrun(self, span: Span, now: float) -> None:
        """The span has reached its time limit. Unless it had a worker to itself, each job gets another try, alone."""
        request = span.request
        if any(batch.jobs == 1 and not batch.was_queued for batch in span.batches):
            self._commands.append(Expire(span))
        else:
            span.overran = True
            self._put_back([span.copy(span.start, span.stop)])
        self._stalls.discard(request.flow)
        self._stalls.add(request.flow, now + request.time_limit)
        self._end(span, EXPIRED_GRACE, now)

    def _check_stall(self, flow: Hashable, now: float) -> None:
        """A job that cannot start would wait for ever. So while all workers are stuck, one expires in each limit."""
        requests = self._limited[flow]
        span = next((span for request in requests for span in request.spans if not span.batches), None)
        limit = (span.request if span else next(iter(requests))).time_limit
        self._stalls.add(flow, now + max(limit, MIN_STALL_SECONDS))
        if span and all(self._is_stuck(w, now - limit) for w in blame.usable_workers(self.fleet, self._refused(span))):
            rest = [span.copy(span.start + 1, span.stop)] if len(span) > 1 else []
            self._end(span, EXPIRED_GRACE, now)
            self._put_back(rest)
            self._commands.append(Expire(Span(span.request, span.start, span.start + 1)))

    def _is_stuck(self, worker: WorkerState, since: float) -> bool:
        """Whether it has finished nothing since then, and is not about to be killed."""
        return bool(worker.batches) and worker.progressed <= since and worker.batches[0] not in self._kills

    def _schedule_kill(self, batch: Batch, now: float) -> None:
        """Kill the worker unless the batch ends within its grace. One behind another batch gets longer."""
        worker = self.fleet[batch.worker]
        if worker.spec.killable and batch.grace < math.inf:
            grace = LONG_GRACE if batch in worker.running[1:] else batch.grace
            self._kills.add(batch, now + grace * 2 ** min(worker.kills_in_a_row, 6))

    def _end(self, span: Span, grace: float, now: float, *, finished: bool = False) -> None:
        """End a span that is waiting or running, or that has just `finished`. Its batches get `grace` to end too."""
        if span in self._to_run_alone:
            del self._to_run_alone[span]
        elif not span.batches and not finished:
            self._waiting.remove(span)
        self._forget(span)
        for batch in span.batches:
            batch.open_spans -= 1
            batch.grace = min(batch.grace, grace)
            self._schedule_kill(batch, now)
            if not batch.open_spans:
                self._raceable.pop(batch, None)
                self._commands.append(Withdraw(batch))

    def _forget(self, span: Span) -> None:
        request = span.request
        del request.spans[span]
        self._time_limits.discard(span)
        if not request.spans:
            self._deadlines.discard(request)
            if request.time_limit < math.inf:
                del self._limited[request.flow][request]
                if not self._limited[request.flow]:
                    del self._limited[request.flow]
                    self._stalls.discard(request.flow)
            del self._requests[request.group][request]
            if not self._requests[request.group]:
                del self._requests[request.group]
                self._refusals.pop(request.group, None)
