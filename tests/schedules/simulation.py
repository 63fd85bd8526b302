"""Drives the scheduler with simulated devices and a simulated clock, checking its promises at each step."""

import heapq
import itertools
import math
from dataclasses import dataclass, field

from clspool.schedules.commands import Deliver, Expire, Fail, Restart, Retire, Start, Withdraw
from clspool.schedules.fleet import Status
from clspool.schedules.records import Group, Request, Timing, WorkerSpec
from clspool.schedules.scheduler import Scheduler

RESTART_SECONDS = 0.3


@dataclass
class Device:
    """Runs batches one after another. A job takes its request's `seconds` times `slowness`."""

    slowness: float = 1.0
    overhead: float = 50e-6
    model: object = None
    depth: int = 2
    killable: bool = False
    discrete: bool = False
    refuses: tuple = ()  # names of groups
    always_crashes: bool = False
    restarts_left: float = math.inf
    interleaves: bool = False  # its overhead is in its kernels, whose time includes those of the batches before
    free_at: float = 0.0
    generation: int = 0
    jobs_done: int = 0

    @property
    def spec(self):
        return WorkerSpec(
            self.model or (self.slowness, self.refuses), self.depth, discrete=self.discrete, killable=self.killable
        )


@dataclass
class Jobs:
    """A request's payload. `ends` maps each job to (how, when)."""

    serial: int
    submitted: float
    seconds: float
    poisoned: frozenset  # jobs that crash any device
    endless: frozenset
    ends: dict = field(default_factory=dict)
    starts: dict = field(default_factory=dict)


class Simulation:
    def __init__(self, *devices):
        self.devices = devices
        self.scheduler = Scheduler([device.spec for device in devices])
        self.now = 0.0
        self.requests = []
        self.batches = []
        self.log = []
        self.on_end = lambda request, job: None
        self._events = []
        self._order = itertools.count()

    def at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def submit(self, count=1, group="a", seconds=1e-3, *, job_bytes=1000, timeout=math.inf, **options):
        poisoned, endless = (frozenset(options.pop(name, ())) for name in ("poisoned", "endless"))
        jobs = Jobs(len(self.requests), self.now, seconds, poisoned, endless)
        request = Request(Group(group, group), count, job_bytes, deadline=self.now + timeout, payload=jobs, **options)
        self.requests.append(request)
        self._obey(self.scheduler.submit(request, self.now))
        return request

    def cancel(self, request):
        for job in range(request.count):
            request.payload.ends.setdefault(job, ("cancelled", self.now))
        self._obey(self.scheduler.cancel([request], self.now))

    def kill(self, index):
        if self.scheduler.fleet[index].status is Status.READY:
            self._obey(self.scheduler.worker_lost(index, OSError("killed"), self.now, killed=True))

    def run(self, until=math.inf):
        while True:
            event_at = self._events[0][0] if self._events else math.inf
            time = min(event_at, self.scheduler.wake_at)
            if time > until or time == math.inf:
                self.now = self.now if until == math.inf else until
                return self
            self.now = max(self.now, time)
            if event_at == time:
                _, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
            else:
                self._obey(self.scheduler.tick(self.now))

    def outcomes(self, request):
        return [request.payload.ends.get(job, ("open",))[0] for job in range(request.count)]

    def ended_at(self, request):
        return max(time for _, time in request.payload.ends.values())

    def assert_settled(self):
        """Every job has ended, and the scheduler has kept nothing."""
        assert all(len(request.payload.ends) == request.count for request in self.requests)
        assert not self.scheduler.has_jobs
        assert self.scheduler.wake_at == math.inf
        assert not any(worker.batches for worker in self.scheduler.fleet.workers)

    def _obey(self, commands):
        ended = []
        for command in commands:
            match command:
                case Start(batch):
                    self._start(batch)
                case Deliver(span, batch, position):
                    assert position == sum(map(len, batch.spans[: batch.spans.index(span)]))
                    self.devices[batch.worker].jobs_done += len(span)
                    ended += self._end(span, "done")
                case Fail(span):
                    ended += self._end(span, "failed")
                case Expire(span):
                    assert self.now >= min(
                        span.request.deadline, span.request.payload.submitted + span.request.time_limit
                    )
                    ended += self._end(span, "expired")
                case Withdraw(batch):
                    assert all(span.ended for span in batch.spans)
                case Restart(index) | Retire(index):
                    device = self.devices[index]
                    device.generation, device.free_at = device.generation + 1, 0.0
                    if isinstance(command, Restart):
                        self.at(self.now + RESTART_SECONDS, self._restarted, index, device.generation)
        for request, job in ended:
            self.on_end(request, job)

    def _start(self, batch):
        device, state = self.devices[batch.worker], self.scheduler.fleet[batch.worker]
        assert state.status is Status.READY
        assert len(state.batches) <= device.depth
        assert len(state.batches) == 1 or not any(each.alone for each in state.batches)
        seconds, crashes = device.overhead, device.always_crashes
        for span in batch.spans:
            jobs, indexes = span.request.payload, range(span.start, span.stop)
            assert span.request.group == batch.group
            assert self.now < span.request.deadline
            for job in indexes:
                assert job not in jobs.ends
                jobs.starts.setdefault(job, self.now)
            seconds += len(span) * jobs.seconds * device.slowness if jobs.endless.isdisjoint(indexes) else math.inf
            crashes |= not jobs.poisoned.isdisjoint(indexes)
        self.batches.append((batch.worker, batch.jobs))
        self.log.append((self.now, batch.worker, [(s.request.payload.serial, s.start, s.stop) for s in batch.spans]))
        device.free_at = max(device.free_at, self.now) + seconds
        if device.free_at < math.inf:
            kernel_seconds = device.free_at - self.now if device.interleaves else seconds - device.overhead
            self.at(device.free_at, self._finish, batch, device.generation, crashes, kernel_seconds)

    def _finish(self, batch, generation, crashes, kernel_seconds):
        device = self.devices[batch.worker]
        if generation != device.generation:
            return
        if batch.group.key in device.refuses:
            self._obey(self.scheduler.batch_refused(batch, ValueError("refused"), self.now))
        elif crashes:
            self._obey(self.scheduler.worker_lost(batch.worker, OSError("crashed"), self.now))
        else:
            self._obey(self.scheduler.batch_done(batch, Timing(self.now, kernel_seconds), self.now))

    def _restarted(self, index, generation):
        device = self.devices[index]
        if generation != device.generation:
            return
        device.restarts_left -= 1
        if device.restarts_left < 0:
            self._obey(self.scheduler.worker_unusable(index, OSError("gone"), self.now))
        else:
            self._obey(self.scheduler.worker_ready(index, self.now))

    def _end(self, span, how):
        ends = span.request.payload.ends
        for job in range(span.start, span.stop):
            assert job not in ends, "a job ended twice"
            ends[job] = how, self.now
        self.log.append((self.now, how, span.request.payload.serial, span.start, span.stop))
        return [(span.request, job) for job in range(span.start, span.stop)]


def stream(simulation, total, window, **options):
    """Submit `total` jobs as an ordered `map` does: a new one for each result that is next in order."""
    requests = []
    received = 0

    def refill(*_):
        nonlocal received
        while received < len(requests) and requests[received].payload.ends:
            received += 1
        while len(requests) < min(received + window, total):
            requests.append(simulation.submit(**options))

    simulation.on_end = refill
    refill()
    simulation.run()
    return max(map(simulation.ended_at, requests))
